# Made from ../chart by "make update-generated". Do not edit.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: breakwater
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
value: 1000000000
description: Breakwater must run before the GitOps agents that reach the cluster through it.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: breakwater
  namespace: "breakwater"
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: breakwater
      app.kubernetes.io/instance: "breakwater"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: breakwater
  namespace: "breakwater"
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
---
# The first replica fills this in. It has no data here, so renders never differ
# and GitOps agents have nothing to put back.
apiVersion: v1
kind: Secret
type: Opaque
metadata:
  name: breakwater-ca
  namespace: "breakwater"
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: breakwater
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
rules:
  - nonResourceURLs: [/api, /api/*, /apis, /apis/*, /openapi/*, /version, /readyz]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, list, watch]
  # Whether a webhook or an aggregated API has anything behind it.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  # Webhooks select namespaces by label.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # Its UID identifies the cluster.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Keeps the cluster's CA current in the bundle that `breakwater connect` mounts in Argo CD.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [breakwater-ca-bundle]
    verbs: [list, watch, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-root-ca.crt]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: breakwater
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: breakwater
subjects:
  - kind: ServiceAccount
    name: breakwater
    namespace: "breakwater"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: breakwater
  namespace: "breakwater"
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [breakwater-ca]
    verbs: [get, update]
  # Whether another replica is running, which may hold a CA that was in the Secret.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: breakwater
  namespace: "breakwater"
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: breakwater
subjects:
  - kind: ServiceAccount
    name: breakwater
    namespace: "breakwater"
---
apiVersion: v1
kind: Service
metadata:
  name: breakwater
  namespace: "breakwater"
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
  annotations:
    # `breakwater connect` finds the CA through this.
    breakwater.dev/ca-secret: "breakwater-ca"
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
  ports:
    - {name: https, port: 443, targetPort: https, protocol: TCP}
    # Istio would take this port for plain HTTP, and refuse CONNECT.
    - {name: proxy, port: 8080, targetPort: proxy, protocol: TCP, appProtocol: tcp}
---
# Metrics need no credentials, so they stay off a Service that may be exposed.
apiVersion: v1
kind: Service
metadata:
  name: breakwater-metrics
  namespace: "breakwater"
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
    app.kubernetes.io/component: metrics
spec:
  selector:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
  ports:
    - {name: metrics, port: 9090, targetPort: metrics, protocol: TCP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: breakwater
  namespace: "breakwater"
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
spec:
  replicas: 2
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: breakwater
      app.kubernetes.io/instance: "breakwater"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: breakwater
        app.kubernetes.io/instance: "breakwater"
        app.kubernetes.io/version: "v0.2.0"
    spec:
      serviceAccountName: breakwater
      priorityClassName: breakwater
      terminationGracePeriodSeconds: 60
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: breakwater
              app.kubernetes.io/instance: "breakwater"
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: breakwater
              app.kubernetes.io/instance: "breakwater"
      containers:
        - name: breakwater
          image: "breakwater:v0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --bind-address=0.0.0.0
            - --secure-port=8443
            - --proxy-port=8080
            - --metrics-port=9090
            - --cache-dir=/var/cache/breakwater
            - --shutdown-delay-duration=10s
            - --proxy-target=kubernetes.default.svc
            - --ca-secret=breakwater/breakwater-ca
            - "--tls-san=breakwater.breakwater.svc"
            - "--tls-san=breakwater.breakwater"
            - "--tls-san=breakwater.breakwater.svc.cluster.local"
          ports:
            - {name: https, containerPort: 8443, protocol: TCP}
            - {name: proxy, containerPort: 8080, protocol: TCP}
            - {name: metrics, containerPort: 9090, protocol: TCP}
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cache, mountPath: /var/cache/breakwater}
      volumes:
        - name: cache
          emptyDir:
            sizeLimit: 1Gi
