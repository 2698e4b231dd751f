# Replaces the objects' name, which is the release's name if that contains "breakwater".
fullnameOverride: ""

image:
  # Where you pushed the result of `make image`.
  repository: breakwater
  # Defaults to the chart's appVersion.
  tag: ""
  # Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

# More flags for `breakwater serve`; see docs/flags.md.
extraArgs: []
extraEnv: []

# Other names by which clients know the API server, as HOST or HOST:PORT. The
# address that Breakwater itself uses is always accepted.
proxyTargets: []

upstream:
  # A Secret whose key "kubeconfig" leads to another cluster. Breakwater then
  # fronts that cluster, and gets no cluster-wide rights in this one.
  kubeconfigSecret: ""

fleet:
  # Argo CD's namespace. Breakwater then also fronts every cluster in Argo CD's
  # Secrets, and may read all Secrets in that namespace; see docs/fleet.md.
  argocdNamespace: ""
  # Only the clusters whose Secrets have these labels, such as env=prod.
  clusterSelector: ""
  # How often to examine the clusters that are not connected, such as 15m. Breakwater
  # then lists every kind there, and may read argocd-cm; see docs/doctor.md.
  examineInterval: ""
  # Lets Breakwater withhold kinds where Argo CD watches no CRD, by asking it to reload
  # the cluster when they work again. This adds the right to patch the Secrets in that namespace.
  refreshRecovered: false
  # In place of argocdNamespace: a Secret in Breakwater's namespace whose keys are
  # kubeconfigs. It is mounted as --clusters-dir, and needs no right to read Secrets.
  kubeconfigsSecret: ""

# While a kind's list fails, the Applications that have such objects wait.
hold:
  # The admission policy that makes their deletion wait, on Kubernetes 1.30 or later.
  # Without it, a failed list costs Argo CD the whole cluster, as it does directly.
  enabled: true
  # Lets them sync meanwhile. They neither prune those objects nor see them drift.
  deployAnyway: false

# Installs only an account, its rights and a token: what a cluster needs when
# its Breakwater runs elsewhere, with upstream.kubeconfigSecret.
accountOnly: false

tls:
  # More names for the certificate, such as a load balancer's.
  extraNames: []
  # Your own Secret with tls.crt, tls.key and ca.crt, in place of Breakwater's CA.
  existingSecret: ""
  certManager:
    # Has cert-manager issue the certificate. The issuer must supply ca.crt.
    enabled: false
    issuerRef: {}

service:
  type: ClusterIP
  annotations: {}

# Memory that is "auto" is a request of 256Mi and a limit of 1Gi, for about 1,000 CRDs. A fleet gets 1Gi and 3Gi, for
# 500 clusters of 100 kinds. "breakwater connect" says if yours needs more.
resources:
  requests:
    cpu: 100m
    memory: auto
  limits:
    memory: auto

cache:
  # Any volume source but one that replicas would share. Defaults to an emptyDir of 1Gi, or 8Gi for a fleet.
  volume: {}

shutdown:
  # How long a stopping pod keeps serving while Services stop sending to it.
  delaySeconds: 10
  gracePeriodSeconds: 60

podDisruptionBudget:
  enabled: true

priorityClass:
  # Uses this class in place of creating one.
  existing: ""
  value: 1000000000

podSecurityContext:
  runAsNonRoot: true
  # Set these three to null where the platform assigns IDs, as OpenShift does.
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
# Defaults to spreading over nodes and zones where there is room.
topologySpreadConstraints: []

apiService:
  # Serves `kubectl get findings` and `kubectl get apisources`. While it is on
  # and every replica is down, namespaces cannot finish deleting.
  enabled: false

networkPolicy:
  # true, false or auto. auto is on for a fleet, where any pod could otherwise
  # reach every cluster from Breakwater's address.
  enabled: auto
  # Who may send requests through Breakwater, besides fleet.argocdNamespace.
  clients:
    - namespaceSelector:
        matchExpressions:
          - key: kubernetes.io/metadata.name
            operator: In
            values: [argocd, flux-system]
  # Who may reach the metrics port. Empty means anyone.
  scrapers: []

flowSchema:
  # Keeps Breakwater's own reads from queueing behind other workloads'.
  enabled: false
  priorityLevel: workload-high
  matchingPrecedence: 1000

# The next two take true, false or auto. auto is on where the cluster has the
# Prometheus Operator's kinds. With auto and no labels, Helm gives each the labels
# that the cluster's Prometheuses select. Argo CD cannot look those up, so set them.
serviceMonitor:
  enabled: auto
  interval: 30s
  labels: {}
  # Keeps Breakwater's label "cluster" where Prometheus gives targets its own.
  honorLabels: false

alerts:
  # auto is off if serviceMonitor.enabled is false, since BreakwaterDown would fire.
  enabled: auto
  labels: {}

dashboard:
  # A ConfigMap for Grafana's dashboard sidecar.
  enabled: false
  labels:
    grafana_dashboard: "1"

protectKeptPolicy:
  # A ValidatingAdmissionPolicy for kept objects; see docs/guards.md. Needs Kubernetes 1.30.
  enabled: false
