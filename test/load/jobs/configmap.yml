apiVersion: v1
kind: ConfigMap
metadata:
  name: load-{{ .Iteration }}
  namespace: default
data:
  payload: {{ repeat 128 "01234567" | quote }}
