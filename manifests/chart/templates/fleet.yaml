{{- with include "breakwater.fleetNamespace" . }}
# RBAC cannot limit a list by label, so this reaches every Secret of the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "breakwater.clusterName" $ }}-fleet
  namespace: {{ quote . }}
  labels:
    {{- include "breakwater.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch{{ if $.Values.fleet.refreshRecovered }}, patch{{ end }}]
  {{- if $.Values.fleet.examineInterval }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [argocd-cm]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "breakwater.clusterName" $ }}-fleet
  namespace: {{ quote . }}
  labels:
    {{- include "breakwater.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "breakwater.clusterName" $ }}-fleet
{{ include "breakwater.subjects" $ }}
{{- end }}
