apiVersion: v2
name: breakwater
description: A front for the Kubernetes API server that keeps discovery and OpenAPI working for GitOps agents
type: application
# The project's one version. "make update-generated" copies it to appVersion, which is the image's tag.
version: 0.2.0
appVersion: v0.2.0
kubeVersion: ">=1.29.0-0"
keywords: [gitops, argocd, flux, openapi, discovery]
