{{- include "breakwater.validate" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "breakwater.metadata" . | nindent 2 }}
{{- if not .Values.upstream.kubeconfigSecret }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "breakwater.clusterMetadata" . | nindent 2 }}
rules:
  - nonResourceURLs: [/api, /api/*, /apis, /apis/*, /openapi/*, /version, /readyz]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, list, watch]
  # Whether a webhook or an aggregated API has anything behind it.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  # Webhooks select namespaces by label.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # Its UID identifies the cluster.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Keeps the cluster's CA current in the bundle that `breakwater connect` mounts in Argo CD.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [breakwater-ca-bundle]
    verbs: [list, watch, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-root-ca.crt]
    verbs: [get]
  {{- if .Values.apiService.enabled }}
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1alpha1.breakwater.dev]
    verbs: [create, patch, update, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [breakwater-reader]
    verbs: [get]
  # The extension API asks who its callers are, and what they may read.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "breakwater.clusterMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "breakwater.clusterName" . }}
{{ include "breakwater.subjects" . }}
{{- end }}
{{- if .Values.accountOnly }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  {{- include "breakwater.metadata" . | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ include "breakwater.name" . }}
{{- end }}
