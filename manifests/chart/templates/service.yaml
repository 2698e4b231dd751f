{{- if not .Values.accountOnly }}
apiVersion: v1
kind: Service
metadata:
  {{- include "breakwater.metadata" . | nindent 2 }}
  annotations:
    # `breakwater connect` finds the CA through this.
    breakwater.dev/ca-secret: {{ include "breakwater.caSecret" . | quote }}
    {{- with include "breakwater.fleetNamespace" . }}
    breakwater.dev/argocd-namespace: {{ quote . }}
    {{- end }}
    {{- with .Values.service.annotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if include "breakwater.isFleet" . }}
  # Each shard of Argo CD stays with one replica, which then holds only that shard's clusters.
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP:
      timeoutSeconds: 86400
  {{- end }}
  selector:
    {{- include "breakwater.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https, protocol: TCP}
    # Istio would take this port for plain HTTP, and refuse CONNECT.
    - {name: proxy, port: 8080, targetPort: proxy, protocol: TCP, appProtocol: tcp}
    {{- if .Values.apiService.enabled }}
    - {name: api, port: 8444, targetPort: api, protocol: TCP}
    {{- end }}
---
# Metrics need no credentials, so they stay off a Service that may be exposed.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "breakwater.name" . | trunc 55 }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "breakwater.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  selector:
    {{- include "breakwater.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics, protocol: TCP}
{{- end }}
