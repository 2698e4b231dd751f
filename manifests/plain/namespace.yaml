apiVersion: v1
kind: Namespace
metadata:
  name: breakwater
  labels:
    pod-security.kubernetes.io/enforce: restricted
