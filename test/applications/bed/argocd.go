package bed

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/test/harness"
)

// ArgoCD is one installation: a namespace of the hub, a controller and a Git repository. Its methods fail the test that made it.
type ArgoCD struct {
	*Bed
	Namespace string
	// Own is the cluster that Argo CD runs in, and calls in-cluster.
	Own *Cluster
	// Controller has the PID and the log. Add to its Args and Env before Start.
	Controller *harness.Process
	// RedisAddress and MetricsURL are the controller's. They are empty with the engine.
	RedisAddress, MetricsURL string

	t          *testing.T
	clusters   []*Cluster
	kubeconfig string
	repository string
}

const controllerName = "argocd-application-controller"

// installation holds the least that the controller needs. No pod runs: the StatefulSet is there for the breakwater command.
const installation = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: argocd-cm, namespace: %[1]s, labels: {app.kubernetes.io/part-of: argocd}}}
---
apiVersion: v1
kind: Secret
metadata: {name: argocd-secret, namespace: %[1]s, labels: {app.kubernetes.io/part-of: argocd}}
stringData: {server.secretkey: unused}
---
apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {name: default, namespace: %[1]s}
spec:
  sourceRepos: ["*"]
  destinations: [{server: "*", namespace: "*"}]
  clusterResourceWhitelist: [{group: "*", kind: "*"}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: argocd-application-controller
  namespace: %[1]s
  labels: {app.kubernetes.io/part-of: argocd, app.kubernetes.io/component: application-controller}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: argocd-application-controller}}
  template:
    metadata: {labels: {app.kubernetes.io/name: argocd-application-controller}}
    spec:
      serviceAccountName: argocd-application-controller
      containers:
        - name: argocd-application-controller
          image: argocd:v%[2]s
          env: [{name: KUBERNETES_SERVICE_HOST, value: "%[3]s"}, {name: KUBERNETES_SERVICE_PORT, value: "%[4]s"}]
`

// NewArgoCD installs Argo CD in a new namespace, and does not start it.
func (b *Bed) NewArgoCD(t *testing.T, namespace string) *ArgoCD {
	t.Helper()
	a := &ArgoCD{Bed: b, Namespace: namespace, t: t, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), repository: shortTempDir(t)}
	a.Own = a.newCluster("in-cluster", b.Hub, controllerName)
	a.Own.Server = "https://kubernetes.default.svc"
	host, port, err := net.SplitHostPort(a.Own.address())
	harness.Must(t, err)
	b.Apply(t, fmt.Sprintf(installation, namespace, b.Version, host, port))
	harness.Must(t, harness.WriteKubeconfig(a.kubeconfig, a.Own.Config))
	a.git("init", "--initial-branch=main")

	if Real() {
		metrics := harness.NewPort(t)
		a.RedisAddress, a.MetricsURL = startRedis(t), "http://"+metrics.Address()
		a.Controller = component(t, controllerName, namespace)
		a.Controller.Args = []string{
			"--namespace=" + namespace, "--repo-server=" + b.repoServer,
			"--redis=" + a.RedisAddress, "--metrics-port=" + metrics.String(), "--logformat=text",
		}
		a.Controller.Env = append(a.Controller.Env, "ARGOCD_FAKE_IN_CLUSTER=true")
	} else {
		engine, err := harness.ArgoBinary()
		harness.Must(t, err)
		a.Controller = newProcess(t, engine, namespace)
		// Half of Argo CD's pause after a failed load is still more than Breakwater needs to tell it from a retry.
		a.Controller.Args = []string{"-control=" + namespace, "-pause=5s"}
	}
	a.Controller.Env = append(a.Controller.Env, "KUBECONFIG="+a.kubeconfig)
	return a
}

// Start starts the controller with the variables that its StatefulSet has now, and does not wait for it.
func (a *ArgoCD) Start() {
	a.t.Helper()
	set, err := a.Hub.Client.AppsV1().StatefulSets(a.Namespace).Get(a.t.Context(), controllerName, metav1.GetOptions{})
	harness.Must(a.t, err)
	own := a.Controller.Env
	defer func() { a.Controller.Env = own }()
	a.Controller.Env = slices.Clone(own)
	for _, variable := range set.Spec.Template.Spec.Containers[0].Env {
		a.Controller.Env = append(a.Controller.Env, variable.Name+"="+variable.Value)
	}
	harness.Must(a.t, a.Controller.Launch())
}

// Stop kills the controller.
func (a *ArgoCD) Stop() { a.Controller.Kill() }
