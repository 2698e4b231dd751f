{{- if include "breakwater.hasNetworkPolicy" . }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "breakwater.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "breakwater.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: https, protocol: TCP}
        - {port: proxy, protocol: TCP}
      from:
        {{- toYaml .Values.networkPolicy.clients | nindent 8 }}
        {{- with include "breakwater.fleetNamespace" . }}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ quote . }}
        {{- end }}
    - ports:
        - {port: metrics, protocol: TCP}
      {{- with .Values.networkPolicy.scrapers }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if .Values.apiService.enabled }}
    # The API server is seldom a pod, so no selector can name it.
    - ports:
        - {port: api, protocol: TCP}
    {{- end }}
{{- end }}
