apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - breakwater.yaml
  - hold.yaml # Needs Kubernetes 1.30 or later.
