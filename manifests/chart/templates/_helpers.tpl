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

{{/* Not empty in fleet mode, wherever the clusters come from. */}}
{{- define "breakwater.isFleet" -}}
{{- if or (.Values.fleet).argocdNamespace (.Values.fleet).kubeconfigsSecret }}true{{ end -}}
{{- end }}

{{/* The container's resources, with "auto" filled in. A fleet's request is 1Gi only under a limit in Gi, which it cannot exceed. */}}
{{- define "breakwater.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- $fleet := not (empty (include "breakwater.isFleet" .)) -}}
{{- $autoLimit := eq (toString ($resources.limits).memory) "auto" -}}
{{- if $autoLimit }}{{ $_ := set $resources.limits "memory" (ternary "3Gi" "1Gi" $fleet) }}{{ end -}}
{{- if eq (toString ($resources.requests).memory) "auto" }}{{ $_ := set $resources.requests "memory" (ternary "1Gi" "256Mi" (and $fleet (or $autoLimit (hasSuffix "Gi" (toString ($resources.limits).memory))))) }}{{ end -}}
{{- toYaml $resources -}}
{{- end }}

{{/* Takes a value that is true, false or auto, and whether auto is on. Not empty if the result is on. */}}
{{- define "breakwater.isOn" -}}
{{- $value := toString (first .) -}}
{{- if or (eq $value "true") (and (eq $value "auto") (last .)) }}true{{ end -}}
{{- end }}

{{- define "breakwater.hasNetworkPolicy" -}}
{{- if not .Values.accountOnly -}}
{{- include "breakwater.isOn" (list .Values.networkPolicy.enabled (include "breakwater.isFleet" .)) -}}
{{- end -}}
{{- end }}

{{- define "breakwater.hasServiceMonitor" -}}
{{- include "breakwater.isOn" (list .Values.serviceMonitor.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/ServiceMonitor")) -}}
{{- end }}

{{- define "breakwater.hasAlerts" -}}
{{- $wanted := and .Values.serviceMonitor.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule") -}}
{{- include "breakwater.isOn" (list .Values.alerts.enabled $wanted) -}}
{{- end }}

{{/*
The labels to add to a ServiceMonitor or a PrometheusRule. Takes the chart, the object's values, and the field
of a Prometheus that selects it. As kube-prometheus-stack comes, it ignores objects that lack its release's label.
*/}}
{{- define "breakwater.monitoringLabels" -}}
{{- $labels := deepCopy (.values.labels | default dict) -}}
{{- if and (empty $labels) (eq (toString .values.enabled) "auto") (.chart.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/Prometheus") -}}
{{- range (lookup "monitoring.coreos.com/v1" "Prometheus" "" "").items -}}
{{- $labels = merge $labels (dig "spec" $.selector "matchLabels" dict .) -}}
{{- end -}}
{{- $labels = omit $labels "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/version" -}}
{{- end -}}
{{- with $labels }}{{ toYaml . }}{{ end -}}
{{- end }}

{{/* The name of the policy that holds Applications, or nothing. It is on unless turned off. */}}
{{- define "breakwater.holdName" -}}
{{- if and (ne (toString (.Values.hold).enabled) "false") (not .Values.accountOnly) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) -}}
{{ include "breakwater.clusterName" . }}-hold
{{- end -}}
{{- end }}

{{- define "breakwater.validate" -}}
{{- if and (.Values.fleet).kubeconfigsSecret (or .Values.fleet.argocdNamespace .Values.accountOnly) -}}
{{- fail "fleet.kubeconfigsSecret goes with neither fleet.argocdNamespace nor accountOnly" -}}
{{- end -}}
{{- if and (include "breakwater.isFleet" .) (eq (toString .Values.networkPolicy.enabled) "auto") (ne .Values.service.type "ClusterIP") -}}
{{- fail (printf "a fleet gets a NetworkPolicy, which would cut off the clients of this %s Service from outside the cluster: add their addresses to networkPolicy.clients and set networkPolicy.enabled=true, or set it to false" .Values.service.type) -}}
{{- end -}}
{{- if include "breakwater.fleetNamespace" . -}}
{{- if or .Values.upstream.kubeconfigSecret .Values.accountOnly -}}
{{- fail "fleet.argocdNamespace fronts other clusters with Argo CD's own credentials, so it goes with neither upstream.kubeconfigSecret nor accountOnly" -}}
{{- end -}}
{{- else if (.Values.fleet).examineInterval -}}
{{- fail "fleet.examineInterval needs fleet.argocdNamespace" -}}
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
