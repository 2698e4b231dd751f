apiVersion: v2
name: breakwater
description: A front for the Kubernetes API server that keeps discovery and OpenAPI working for GitOps agents
type: application
version: 0.1.0
appVersion: v0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [gitops, argocd, flux, openapi, discovery]
