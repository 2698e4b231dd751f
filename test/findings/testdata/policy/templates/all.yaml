apiVersion: v1
kind: Service
metadata:
  name: policy
spec:
  selector: {app: policy}
  ports: [{port: 443}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.audit.example.com
spec:
  group: audit.example.com
  version: v1
  service: {namespace: {{ .Release.Namespace }}, name: policy}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: policy
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/policy
webhooks:
  - name: policy.example.com
    clientConfig:
      service: {namespace: {{ .Release.Namespace }}, name: policy}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    {{- if .Values.exemptSelf }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ .Release.Namespace }}, kube-system]}
    {{- end }}
