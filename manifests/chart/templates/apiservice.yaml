{{- if .Values.apiService.enabled }}
{{- /* Only a real Helm install can look things up. Argo CD, which renders with no cluster, would match the hook to the live APIService and report it OutOfSync. */}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
# Breakwater creates the APIService itself, once it can answer. To run this hook
# Helm must first delete that one, and it deletes the hook straight after. So an
# uninstall begins with the APIService, and needs no pod to do it.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.breakwater.dev
  labels:
    {{- include "breakwater.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  group: breakwater.dev
  version: v1alpha1
  groupPriorityMinimum: 100
  versionPriority: 100
{{- end }}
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
# Bind this to whoever should see findings. It also owns the APIService, for
# installers that run no hook; the wave has Argo CD delete it before the pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: breakwater-reader
  annotations:
    argocd.argoproj.io/sync-wave: "1"
  labels:
    {{- include "breakwater.labels" . | nindent 4 }}
rules:
  - apiGroups: [breakwater.dev]
    resources: [findings, apisources]
    verbs: [get, list]
{{- end }}
