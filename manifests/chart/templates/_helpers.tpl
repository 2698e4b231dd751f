{{- define "breakwater.name" -}}
{{- $name := ternary .Release.Name (printf "%s-breakwater" .Release.Name) (contains "breakwater" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{/* Cluster-wide objects carry the namespace, so that releases of one name don't collide. */}}
{{- define "breakwater.clusterName" -}}
{{- $name := include "breakwater.name" . -}}
{{- ternary $name (printf "%s.%s" $name .Release.Namespace) (eq $name .Release.Namespace) -}}
{{- end }}

{{- define "breakwater.selector" -}}
app.kubernetes.io/name: breakwater
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "breakwater.labels" -}}
{{ include "breakwater.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
{{- end }}

{{- define "breakwater.metadata" -}}
name: {{ include "breakwater.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "breakwater.labels" . | nindent 2 }}
{{- end }}

{{- define "breakwater.clusterMetadata" -}}
name: {{ include "breakwater.clusterName" . }}
labels:
  {{- include "breakwater.labels" . | nindent 2 }}
{{- end }}

{{- define "breakwater.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "breakwater.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* The Secret with a certificate that Breakwater did not make, or nothing. */}}
{{- define "breakwater.tlsSecret" -}}
{{- if .Values.tls.certManager.enabled -}}
{{ include "breakwater.name" . }}-tls
{{- else -}}
{{ .Values.tls.existingSecret }}
{{- end -}}
{{- end }}

{{/* The Secret whose ca.crt clients should trust. */}}
{{- define "breakwater.caSecret" -}}
{{- include "breakwater.tlsSecret" . | default (printf "%s-ca" (include "breakwater.name" .)) -}}
{{- end }}

{{- define "breakwater.certificateNames" -}}
{{- $service := printf "%s.%s" (include "breakwater.name" .) .Release.Namespace -}}
{{- concat (list (printf "%s.svc" $service) $service (printf "%s.svc.cluster.local" $service)) .Values.tls.extraNames | toJson -}}
{{- end }}

{{/* The namespace whose cluster Secrets are followed, or nothing. After "helm upgrade --reuse-values" there may be no such value. */}}
{{- define "breakwater.fleetNamespace" -}}
{{- (.Values.fleet).argocdNamespace | default "" -}}
{{- end }}

{{- define "breakwater.validate" -}}
{{- if include "breakwater.fleetNamespace" . -}}
{{- if or .Values.upstream.kubeconfigSecret .Values.accountOnly -}}
{{- fail "fleet.argocdNamespace fronts other clusters with Argo CD's own credentials, so it goes with neither upstream.kubeconfigSecret nor accountOnly" -}}
{{- end -}}
{{- else if or (.Values.fleet).clusterSelector (.Values.fleet).refreshRecovered -}}
{{- fail "fleet.clusterSelector and fleet.refreshRecovered need fleet.argocdNamespace" -}}
{{- end -}}
{{- if and .Values.apiService.enabled (or .Values.upstream.kubeconfigSecret .Values.accountOnly) -}}
{{- fail "apiService.enabled needs Breakwater to run in the cluster that it fronts; use `breakwater doctor` for another cluster" -}}
{{- end -}}
{{- if and .Values.accountOnly .Values.upstream.kubeconfigSecret -}}
{{- fail "set accountOnly in the fronted cluster and upstream.kubeconfigSecret where Breakwater runs, not both in one release" -}}
{{- end -}}
{{- if and .Values.tls.existingSecret .Values.tls.certManager.enabled -}}
{{- fail "set tls.existingSecret or tls.certManager.enabled, not both" -}}
{{- end -}}
{{- if and .Values.tls.certManager.enabled (not .Values.tls.certManager.issuerRef.name) -}}
{{- fail "tls.certManager.enabled needs tls.certManager.issuerRef.name" -}}
{{- end -}}
{{- if ge (int .Values.shutdown.delaySeconds) (int .Values.shutdown.gracePeriodSeconds) -}}
{{- fail "shutdown.gracePeriodSeconds must exceed shutdown.delaySeconds, or pods are killed before they drain" -}}
{{- end -}}
{{- end }}
