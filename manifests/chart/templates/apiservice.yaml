{{- if .Values.apiService.enabled }}
# With no Service this is available and holds up nothing. Breakwater adds its
# Service and caBundle once it can answer. Helm deletes APIServices before
# workloads, and the wave makes Argo CD do so too.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.breakwater.dev
  labels:
    {{- include "breakwater.labels" . | nindent 4 }}
  annotations:
    argocd.argoproj.io/sync-wave: "1"
spec:
  group: breakwater.dev
  version: v1alpha1
  groupPriorityMinimum: 100
  versionPriority: 100
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "breakwater.clusterMetadata" . | nindent 2 }}
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
{{ include "breakwater.subjects" . }}
---
# Bind this to whoever should see findings.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: breakwater-reader
  labels:
    {{- include "breakwater.labels" . | nindent 4 }}
rules:
  - apiGroups: [breakwater.dev]
    resources: [findings, apisources]
    verbs: [get, list]
{{- end }}
