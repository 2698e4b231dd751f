{{- if .Values.accountOnly }}
{{- else if .Values.tls.certManager.enabled }}
{{- $dns := list }}
{{- $ips := list }}
{{- range include "breakwater.certificateNames" . | fromJsonArray }}
{{- if regexMatch "^[0-9.]+$|:" . }}{{ $ips = append $ips . }}{{ else }}{{ $dns = append $dns . }}{{ end }}
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "breakwater.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "breakwater.tlsSecret" . }}
  issuerRef:
    {{- toYaml .Values.tls.certManager.issuerRef | nindent 4 }}
  dnsNames:
    {{- toYaml $dns | nindent 4 }}
  {{- with $ips }}
  ipAddresses:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- else if not .Values.tls.existingSecret }}
# The first replica fills this in. It has no data here, so renders never differ
# and GitOps agents have nothing to put back.
apiVersion: v1
kind: Secret
type: Opaque
metadata:
  name: {{ include "breakwater.caSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "breakwater.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "breakwater.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "breakwater.caSecret" . }}]
    verbs: [get, update]
  # Whether another replica is running, which may hold a CA that was in the Secret.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "breakwater.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "breakwater.name" . }}
{{ include "breakwater.subjects" . }}
{{- end }}
