package fleet

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

func isOpenWatch(r seenRequest) bool { return r.watch && !r.ended }

func awaitNoWatches(t *testing.T, g *gateway) {
	t.Helper()
	harness.Eventually(t, "the watches to end", func() error {
		if open := g.seen(isOpenWatch); len(open) > 0 {
			return fmt.Errorf("%s is watched", open[0].path)
		}
		return nil
	})
}

func (f *fleet) testLifecycle(t *testing.T) {
	ctx, p, g := t.Context(), f.healthy, newGateway(t, map[string]plane{"": f.healthy})
	old, renewed := f.newUser(t, p, "old-token"), f.newUser(t, p, "renewed-token")
	routed := f.add(t, "changing", g.config("", old))
	if row := f.await(t, "changing", fleetstatus.Idle); len(g.seen(func(seenRequest) bool { return true })) > 0 {
		t.Errorf("a cluster that no one has asked for is being read: %+v", row)
	}
	harness.Must(t, f.front.Wake(ctx, "changing", routed))

	client, err := kubernetes.NewForConfig(routed)
	harness.Must(t, err)
	watch, err := client.CoreV1().ConfigMaps("default").Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=after-the-change", ResourceVersion: "0"})
	harness.Must(t, err)
	defer watch.Stop()

	routed = f.add(t, "changing", g.config("", renewed))
	harness.Eventually(t, "the new token to be used", func() error {
		expectStatus(t, routed, "/openapi/v2", http.StatusOK)
		if len(g.seen(func(r seenRequest) bool { return r.isOwnRead() && r.token == renewed.Token })) == 0 {
			return errors.New("it is not")
		}
		return nil
	})
	_, err = p.Client.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "after-the-change"}}, metav1.CreateOptions{})
	harness.Must(t, err)
	if _, open := <-watch.ResultChan(); !open {
		t.Error("new credentials cut a caller's watch")
	}

	harness.Must(t, f.front.Remove(ctx, "changing"))
	awaitNoWatches(t, g)
	// The client's tunnel may be open still.
	if reply, err := harness.Get(ctx, routed, "/api"); err == nil && reply.Status != http.StatusForbidden {
		t.Errorf("a removed cluster answers %d", reply.Status)
	}
	harness.Must(t, f.front.Wake(ctx, "changing", f.add(t, "changing", g.config("", renewed))))
}

// awaitUnusable waits until the status, the metric behind the alert and a finding all say so.
func (f *fleet) awaitUnusable(t *testing.T, name, problem string) {
	t.Helper()
	row := f.await(t, name, fleetstatus.Unusable)
	if !strings.Contains(row.Problem, problem) {
		t.Errorf("the problem of %s is %q, want %q", name, row.Problem, problem)
	}
	harness.Eventually(t, "the metrics of "+name, func() error {
		metrics, err := f.front.Metrics(t.Context())
		if err == nil && (metrics.Sum("breakwater_findings", "cluster="+name) == 0 ||
			metrics.Sum("breakwater_cluster_state", "cluster="+name, "state=unusable", fmt.Sprintf("routed=%t", row.Routed)) != 1) {
			return errors.New("they show no finding, or another state")
		}
		return err
	})
}

func (f *fleet) testMalformedSecret(t *testing.T) {
	ctx, p := t.Context(), f.healthy
	good := f.add(t, "beside-malformed", newRelay(t, p.URL).Route(p.Config(p.argo)))
	direct := newRelay(t, p.URL).Route(p.Config(p.argo))
	secret := bed.Secret("malformed", f.front.Route(direct))
	secret.Data["config"] = secret.Data["config"][:len(secret.Data["config"])-1]
	harness.Must(t, f.front.Put(ctx, secret))
	f.awaitUnusable(t, "malformed", "stops being JSON")
	harness.Must(t, f.front.Wake(ctx, "beside-malformed", good))

	harness.Must(t, f.front.Wake(ctx, "malformed", f.add(t, "malformed", direct)))
	harness.Eventually(t, "the finding to clear", func() error {
		metrics, err := f.front.Metrics(ctx)
		if err == nil && metrics.Sum("breakwater_findings", "cluster=malformed", "rule=unusable-cluster") > 0 {
			return errors.New("it has not")
		}
		return err
	})
}

func (f *fleet) testRoutedButNotServed(t *testing.T) {
	p := f.healthy
	leftOut, withoutCA := f.front.Route(newRelay(t, p.URL).Route(p.Config(p.argo))), f.front.Route(newRelay(t, p.URL).Route(p.Config(p.argo)))
	withoutCA.CAData = p.Authority.PEM
	unselected := bed.Secret("left-out", leftOut)
	unselected.Labels["elsewhere"] = "true"
	harness.Must(t, errors.Join(f.front.Put(t.Context(), unselected), f.front.Put(t.Context(), bed.Secret("without-ca", withoutCA))))

	f.awaitUnusable(t, "left-out", "--cluster-selector")
	f.awaitUnusable(t, "without-ca", "caData")
	for name, config := range map[string]*rest.Config{"left-out": leftOut, "without-ca": withoutCA} {
		if _, err := harness.Get(t.Context(), config, "/api"); err == nil || !f.await(t, name, fleetstatus.Unusable).Routed {
			t.Errorf("%s should be routed and fail: %v", name, err)
		}
	}
}

func (f *fleet) testUnreachable(t *testing.T) {
	ctx, p := t.Context(), f.healthy
	relay := newRelay(t, p.URL)
	routed := f.add(t, "unreachable", relay.Route(p.Config(p.argo)))
	harness.Must(t, f.front.Wake(ctx, "unreachable", routed))
	relay.Refuse()
	awaitStatus(t, routed, "/api/v1/namespaces", http.StatusServiceUnavailable)
	if row := f.await(t, "unreachable", fleetstatus.Unreachable); !strings.Contains(row.Problem, "refused") {
		t.Errorf("its problem is %q", row.Problem)
	}

	// client-go makes one attempt at a closed port, and would make eleven for a Retry-After.
	for _, config := range []*rest.Config{relay.Route(p.Config(p.argo)), rest.CopyConfig(routed)} {
		attempts := 0
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) { attempts++; return next.RoundTrip(r) })
		})
		client, err := kubernetes.NewForConfig(config)
		harness.Must(t, err)
		if _, err := client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{}); err == nil || attempts != 1 {
			t.Errorf("a list took %d attempts, and gave %v", attempts, err)
		}
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (f *fleet) testIdleCost(t *testing.T) {
	g := newGateway(t, map[string]plane{"": f.hub})
	harness.Must(t, f.front.Wake(t.Context(), "quiet", f.add(t, "quiet", g.config("", f.hub.argo))))
	all := func(seenRequest) bool { return true }
	// The start has requests of its own, so this looks for a window without them. Load only makes requests fewer.
	const window = 15 * time.Second
	harness.Eventually(t, "a quiet window", func() error {
		before, started := len(g.seen(all)), time.Now()
		time.Sleep(window)
		during := g.seen(all)[before:]
		if allowed := int(time.Since(started) / (5 * time.Second)); len(during) > allowed {
			return fmt.Errorf("%d requests in %v, the last for %s", len(during), window, during[len(during)-1].path)
		}
		return nil
	})
	watches := g.seen(isOpenWatch)
	if len(watches) == 0 || len(watches) > 4 {
		t.Errorf("there are %d watches", len(watches))
	}
	for _, watch := range g.seen(func(r seenRequest) bool { return r.watch }) {
		if slices.Contains([]string{"services", "endpointslices", "namespaces"}, filepath.Base(watch.path)) {
			t.Errorf("%s is watched", watch.path)
		}
	}
}

func (f *fleet) testRefresh(t *testing.T) {
	ctx := t.Context()
	// The other tests' engines would meet this fault in a cluster that they share.
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	api := backend.New(t, cluster, backend.Options{Group: "flaky.example.com"})
	harness.Must(t, api.Register(ctx))
	api.SetListFault(backend.ListsFail)
	routed := f.add(t, "recovering", cluster.Config(cluster.Admin))
	harness.Must(t, f.front.Wake(ctx, "recovering", routed))
	_, err := harness.ArgoSyncCluster(ctx, routed, 120)
	harness.Must(t, err)

	refreshed := func() string {
		secret, err := f.hub.Client.CoreV1().Secrets(bed.Namespace).Get(ctx, "recovering", metav1.GetOptions{})
		harness.Must(t, err)
		return secret.Annotations["argocd.argoproj.io/refresh"]
	}
	if row := f.await(t, "recovering", fleetstatus.Serving); !slices.Contains(row.Withheld, "flaky.example.com/v1/reports") || refreshed() != "" {
		t.Fatalf("the kind should be withheld, and no refresh asked for: %+v", row)
	}

	api.SetListFault(backend.ListsWork)
	argo := rest.CopyConfig(routed)
	argo.UserAgent = "argocd-application-controller/v3"
	harness.Eventually(t, "a refresh", func() error {
		expectStatus(t, argo, "/apis", http.StatusOK)
		_, err := time.Parse(time.RFC3339, refreshed())
		return err
	})
}

func (f *fleet) testFolder(t *testing.T) {
	ctx, dir, g := t.Context(), t.TempDir(), newGateway(t, map[string]plane{"": f.broken})
	// Its account has the right to read Secrets, and the hub's gateway shows that it does not.
	hub := newGateway(t, map[string]plane{"": f.hub})
	account, err := f.hub.BreakwaterAccount(ctx)
	harness.Must(t, err)
	front := bed.New(t, f.hub.Cluster, harness.BreakwaterOptions{Upstream: hub.config("", account), Flags: []string{"--clusters-dir=" + dir, "--cluster-idle-timeout=3s"}})
	await := func(name string, state fleetstatus.State) {
		_, err := front.Await(ctx, name, state)
		harness.Must(t, err)
	}
	snapshots := func(want int) {
		harness.Eventually(t, "the snapshots", func() error {
			found, err := filepath.Glob(filepath.Join(front.CacheDir, "clusters", "*", "snapshot"))
			if err == nil && len(found) != want {
				return fmt.Errorf("there are %d, want %d", len(found), want)
			}
			return err
		})
	}

	direct := g.config("", f.broken.argo)
	harness.Must(t, harness.WriteKubeconfig(filepath.Join(dir, "prod.yaml"), direct))
	harness.Must(t, os.WriteFile(filepath.Join(dir, "notes.yaml"), []byte("token: ["+f.broken.argo.Token), 0o600))
	await("notes", fleetstatus.Unusable)
	routed := front.Route(direct)
	harness.Must(t, front.Wake(ctx, "prod", routed))
	awaitStatus(t, routed, "/openapi/v2", http.StatusOK)

	await("prod", fleetstatus.Idle)
	awaitNoWatches(t, g)
	snapshots(1)
	f.expectNoCredentials(t, front)
	harness.Must(t, front.Wake(ctx, "prod", routed))
	awaitStatus(t, routed, "/openapi/v2", http.StatusOK)

	harness.Must(t, os.Remove(filepath.Join(dir, "prod.yaml")))
	snapshots(0)
	if reads := hub.seen(func(r seenRequest) bool { return strings.Contains(r.path, "secrets") }); len(reads) > 0 {
		t.Errorf("it asked for %s", reads[0].path)
	}
}
