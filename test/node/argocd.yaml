# What "breakwater connect argocd" looks for in Argo CD, with the agent in place of the controller.
apiVersion: v1
kind: Namespace
metadata: {name: argocd}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: argocd-application-controller, namespace: argocd}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: breakwater-test-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: argocd-application-controller, namespace: argocd}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: argocd-application-controller
  namespace: argocd
  labels:
    app.kubernetes.io/part-of: argocd
    app.kubernetes.io/component: application-controller
    app.kubernetes.io/version: v3.0.0
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: argocd-application-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: argocd-application-controller}
    spec:
      serviceAccountName: argocd-application-controller
      containers:
        - name: argocd-application-controller
          image: breakwater-test-agent:v1
          imagePullPolicy: Never
          readinessProbe:
            httpGet: {path: /ready, port: 8082}
            periodSeconds: 3
            timeoutSeconds: 10
---
# Another name for the same API server. To Argo CD and to Breakwater it is a remote cluster.
apiVersion: v1
kind: Service
metadata: {name: remote, namespace: argocd}
spec: {type: ExternalName, externalName: kubernetes.default.svc.cluster.local}
