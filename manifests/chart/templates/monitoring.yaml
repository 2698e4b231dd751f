{{- if not .Values.accountOnly }}
{{- if include "breakwater.hasServiceMonitor" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "breakwater.metadata" . | nindent 2 }}
    {{- with include "breakwater.monitoringLabels" (dict "chart" . "values" .Values.serviceMonitor "selector" "serviceMonitorSelector") }}
    {{- . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "breakwater.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval | quote }}
      {{- if .Values.serviceMonitor.honorLabels }}
      honorLabels: true
      {{- end }}
{{- end }}
{{- if include "breakwater.hasAlerts" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "breakwater.metadata" . | nindent 2 }}
    {{- with include "breakwater.monitoringLabels" (dict "chart" . "values" .Values.alerts "selector" "ruleSelector") }}
    {{- . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "breakwater.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "breakwater.labels" . | nindent 4 }}
    {{- with .Values.dashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  breakwater.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
