apiVersion: v1
kind: ConfigMap
data:
  patched: "true"
