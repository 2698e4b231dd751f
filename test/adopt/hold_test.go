package adopt_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/hold"
	"breakwater.dev/breakwater/internal/lists"
	"breakwater.dev/breakwater/test/harness"
)

const applicationCRD = `
metadata: {name: applications.argoproj.io}
spec:
  group: argoproj.io
  scope: Namespaced
  names: {kind: Application, plural: applications}
  versions:
    - {name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

func installCRD(t *testing.T, cluster *harness.Cluster, manifest string) {
	var crd harness.CRD
	harness.Must(t, yaml.Unmarshal([]byte(manifest), &crd))
	if err := cluster.InstallCRDs(t.Context(), &crd); !apierrors.IsAlreadyExists(err) {
		harness.Must(t, err)
	}
	harness.Must(t, cluster.WaitServed(t.Context(), &crd))
}

var applications = schema.GroupVersionResource{Group: "argoproj.io", Version: "v1alpha1", Resource: "applications"}

func (a argoCD) application(name string) *unstructured.Unstructured {
	application, err := a.cluster.Dynamic.Resource(applications).Namespace(a.namespace).Get(a.t.Context(), name, metav1.GetOptions{})
	harness.Must(a.t, err)
	return application
}

// selfHeal repeats a write until the test ends, as an owner of the object would. It returns the latest outcome.
func selfHeal(t *testing.T, write func(context.Context) error) (latest func() error) {
	var outcome atomic.Pointer[error]
	var healing sync.WaitGroup
	heal := func(ctx context.Context) { outcome.Store(new(write(ctx))) }
	heal(t.Context())
	healing.Go(func() { wait.UntilWithContext(t.Context(), heal, 500*time.Millisecond) })
	t.Cleanup(healing.Wait)
	return func() error { return *outcome.Load() }
}

func awaitRefusal(t *testing.T, latest func() error) {
	t.Helper()
	harness.Eventually(t, "the owner to be refused", func() error {
		if err := latest(); err == nil || !strings.Contains(err.Error(), "breakwater-held-direct") {
			return fmt.Errorf("its write gave: %w", err)
		}
		return nil
	})
}

func TestDisconnectHoldsAgainstSelfHeal(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	holdAgainstSelfHeal(t, c.Cluster, func(argo argoCD) []string { return argo.connectCommand(c) })
}

func TestDisconnectHoldsWithNoAdmissionPolicies(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, harness.ClusterOptions{Flags: []string{
		"--runtime-config=admissionregistration.k8s.io/v1/validatingadmissionpolicies=false,admissionregistration.k8s.io/v1/validatingadmissionpolicybindings=false",
		"--disable-admission-plugins=ServiceAccount,ValidatingAdmissionPolicy",
	}})
	holdAgainstSelfHeal(t, cluster, func(argo argoCD) []string {
		return argo.command("connect", "--skip-check", "--proxy-url=http://127.0.0.1:1", "--ca-file="+writeFile(t, "ca.crt", string(cluster.ProxyAuthority.PEM)))
	})
}

func holdAgainstSelfHeal(t *testing.T, cluster *harness.Cluster, connectCommand func(argoCD) []string) {
	argo := newArgoCD(t, cluster, "argo-hold")
	installCRD(t, cluster, applicationCRD)
	connect := append(connectCommand(argo), "--cluster=prod")
	argo.addCluster("prod", cluster.URL, argo.directConfig())
	argo.addCluster("other", "https://other.test", argo.directConfig())
	secrets := cluster.Client.CoreV1().Secrets(argo.namespace)

	t.Log("Git has the Secret with a route to a Breakwater that is gone.")
	routed := argo.directConfig()
	routed.ProxyURL, routed.TLS.ServerName = "http://breakwater.gone.svc:8080", "breakwater.gone.svc"
	var inGit atomic.Pointer[argoConfig]
	inGit.Store(&routed)
	latest := selfHeal(t, func(ctx context.Context) error {
		config, err := json.Marshal(inGit.Load())
		if err == nil {
			_, err = secrets.Apply(ctx, corev1apply.Secret("prod", argo.namespace).WithData(map[string][]byte{"config": config}).
				WithAnnotations(map[string]string{"argocd.argoproj.io/tracking-id": "clusters:/Secret:argo-hold/prod"}), metav1.ApplyOptions{FieldManager: "argocd-controller", Force: true})
		}
		return err
	})
	harness.Must(t, latest())
	_, err := breakwater(t, cluster, argo.command("disconnect")...)
	wantError(t, err, "Argo CD Application clusters has put the route back")
	wantError(t, err, "--hold")

	hold := argo.command("disconnect", "--hold")
	wantText(t, succeeds(t, cluster, append(hold, "--dry-run")...), "Hold 1 cluster direct", "Dry run")
	harness.Must(t, latest())
	wantText(t, succeeds(t, cluster, hold...), "paused for Argo CD Application clusters: routing or deleting the Secrets prod", "held direct until")
	awaitRefusal(t, latest)
	if got := argo.config("prod"); got.ProxyURL != "" || got.TLS.ServerName != "" {
		t.Fatalf("the route is back: %q, %q", got.ProxyURL, got.TLS.ServerName)
	}
	wantText(t, succeeds(t, cluster, hold...), "Nothing to change")
	wantRows(t, succeeds(t, cluster, "status", "--namespace="+argo.namespace), "prod|direct (held)|", "other|direct|")
	// An owner that replaces its Secret would lose the cluster.
	wantError(t, secrets.Delete(t.Context(), "prod", metav1.DeleteOptions{}), "breakwater-held-direct")
	argo.setConfig("other", routed)

	t.Log("A commit that drops the route is applied, even with another proxy.")
	reverted := argo.directConfig()
	reverted.ProxyURL = "http://egress.gone.svc:3128"
	inGit.Store(&reverted)
	harness.Eventually(t, "the revert", latest)

	t.Log("connect lifts the hold, and repeats the sync that it has refused.")
	inGit.Store(&routed)
	awaitRefusal(t, latest)
	apply(t, cluster, fmt.Sprintf(`{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: clusters, namespace: argo-hold}, status: {operationState: {
  phase: Failed, message: %q, operation: {initiatedBy: {automated: true}, sync: {revision: abc}}}}}`, latest().Error()))
	wantText(t, succeeds(t, cluster, connect...), "Lift the hold of disconnect on 1 cluster", "Connected.")
	harness.Eventually(t, "the owner to have its way", latest)
	if revision, _, _ := unstructured.NestedString(argo.application("clusters").Object, "operation", "sync", "revision"); revision != "abc" {
		t.Errorf("the sync that was asked for is of the revision %q", revision)
	}
	if left := succeeds(t, cluster, argo.command("disconnect", "--dry-run", "--cluster=other")...); strings.Contains(left, "earlier --hold") {
		t.Errorf("the hold is still there:\n%s", left)
	}
}

func TestDisconnectHoldsAnOldArgoCDThatManagesItself(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	argo := newArgoCD(t, c.Cluster, "argo-hold-old")
	argo.editController(`"image": "argocd:v2.11.2"`)
	argo.addCluster("prod", "https://"+remoteName, argo.directConfig())
	succeeds(t, c.Cluster, argo.connectCommand(c, "--cluster=prod", "--wait=false")...)
	inGit, err := json.Marshal(argo.templates()[0])
	harness.Must(t, err)
	latest := selfHeal(t, func(ctx context.Context) error {
		_, err := c.Client.AppsV1().StatefulSets(argo.namespace).Patch(ctx, "argocd-application-controller", types.MergePatchType,
			fmt.Appendf(nil, `{"metadata": {"labels": {"app.kubernetes.io/instance": "argocd"}}, "spec": {"template": %s}}`, inGit), metav1.PatchOptions{})
		return err
	})
	_, err = breakwater(t, c.Cluster, argo.command("disconnect")...)
	wantError(t, err, "release or Application argocd has")
	wantError(t, err, "--hold")

	wantText(t, succeeds(t, c.Cluster, argo.command("disconnect", "--hold")...), "giving the controller a proxy")
	awaitRefusal(t, latest)
	if diff := cmp.Diff([]string(nil), argo.proxied(remoteName)); diff != "" {
		t.Error(diff)
	}
	_, err = breakwater(t, c.Cluster, argo.command("disconnect", "--hold=false")...)
	wantError(t, err, "release or Application argocd has put the route back")
	harness.Eventually(t, "the owner to have its way", latest)
}

func TestDisconnectLeavesNothingThatHoldsAnApplication(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	argo := newArgoCD(t, cluster, "argocd")
	installCRD(t, cluster, applicationCRD)
	for _, name := range []string{"prod", "staging"} {
		argo.addCluster(name, "https://"+name+".test", argo.directConfig())
		apply(t, cluster, fmt.Sprintf(`{apiVersion: argoproj.io/v1alpha1, kind: Application,
  metadata: {name: %s, namespace: argocd, finalizers: [resources-finalizer.argocd.argoproj.io]},
  spec: {destination: {server: "https://%[1]s.test"}}, status: {resources: [{kind: Secret, name: password}]}}`, name))
	}
	connect := argo.command("connect", "--all", "--skip-check", "--proxy-url=http://127.0.0.1:1", "--ca-file="+writeFile(t, "ca.crt", string(cluster.ProxyAuthority.PEM)))
	wantPolicies := func(want int) {
		t.Helper()
		policies, err := cluster.Client.AdmissionregistrationV1().ValidatingAdmissionPolicies().List(t.Context(), metav1.ListOptions{})
		if err != nil || len(policies.Items) != want {
			t.Fatalf("there are %d policies, want %d: %v", len(policies.Items), want, err)
		}
	}
	awaitHeld := func(name string, want bool) {
		t.Helper()
		harness.Eventually(t, fmt.Sprint("the deletion of ", name, " to be held: ", want), func() error {
			err := cluster.Dynamic.Resource(applications).Namespace("argocd").Delete(t.Context(), name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
			if want && !apierrors.IsForbidden(err) || !want && err != nil {
				return fmt.Errorf("it gives: %w", err)
			}
			return nil
		})
	}
	// This is what a replica records, before it dies.
	withhold := func() {
		keeper := hold.NewKeeper(cluster.Client, hold.DefaultName)
		for _, server := range []string{"https://prod.test", "https://staging.test"} {
			harness.Must(t, keeper.Record(server, func() []string { return []string{server} }).Update(t.Context(), func([]lists.Withheld) []lists.Withheld {
				return []lists.Withheld{{Version: "v1", Resource: "secrets", Kind: "Secret", ClientSeen: time.Now()}}
			}))
		}
	}
	wantText(t, succeeds(t, cluster, append(connect, "--dry-run")...), "Create breakwater-connect-hold")
	wantText(t, succeeds(t, cluster, append(connect, "-o", "yaml")...), "kind: ValidatingAdmissionPolicy\n", "kind: ValidatingAdmissionPolicyBinding")
	wantPolicies(0)

	// The second round shows that the policy holds again after it has been turned off.
	for range 2 {
		succeeds(t, cluster, connect...)
		wantText(t, succeeds(t, cluster, connect...), "Nothing to change")
		withhold()
		awaitHeld("prod", true)
		wantText(t, succeeds(t, cluster, argo.command("disconnect", "--cluster=prod")...), "Let go of the Applications")
		awaitHeld("prod", false)
		awaitHeld("staging", true)
		succeeds(t, cluster, argo.command("disconnect")...)
		awaitHeld("staging", false)
		if _, err := cluster.Client.CoreV1().ConfigMaps("argocd").Get(t.Context(), hold.ConnectName, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			t.Fatalf("the policy still has its ConfigMap: %v", err)
		}
		wantText(t, succeeds(t, cluster, argo.command("disconnect")...), "Nothing to change")
	}
}
