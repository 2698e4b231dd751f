{{- if not .Values.accountOnly }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "breakwater.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "breakwater.selector" . | nindent 6 }}
{{- end }}
{{- if not .Values.priorityClass.existing }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "breakwater.clusterMetadata" . | nindent 2 }}
value: {{ int .Values.priorityClass.value }}
description: Breakwater must run before the GitOps agents that reach the cluster through it.
{{- end }}
{{- end }}
{{- if and .Values.flowSchema.enabled (not .Values.upstream.kubeconfigSecret) }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "breakwater.clusterMetadata" . | nindent 2 }}
spec:
  matchingPrecedence: {{ int .Values.flowSchema.matchingPrecedence }}
  priorityLevelConfiguration:
    name: {{ .Values.flowSchema.priorityLevel | quote }}
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "breakwater.name" . }}
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}
{{- end }}
