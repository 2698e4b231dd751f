package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// connected returns a client with a connection of its own, which it keeps.
func connected(t *testing.T, config *rest.Config) *rest.Config {
	t.Helper()
	client, err := bed.Client(t.Context(), config)
	harness.Must(t, err)
	return client
}

func writeOnce(ctx context.Context, config *rest.Config) (harness.Reply, error) {
	reply, err := harness.Do(ctx, config, http.MethodPost, "/api/v1/namespaces/default/configmaps?dryRun=All", []byte(`{"metadata":{"name":"n"}}`), "Content-Type", "application/json")
	return reply, cmp.Or(err, reply.Expect(http.StatusCreated))
}

// behind adds a cluster at a link's address, and waits until it is served.
func (f *fleet) behind(t *testing.T, name string, link *harness.Link) *rest.Config {
	t.Helper()
	routed := f.add(t, name, link.Config(f.healthy.argo))
	harness.Must(t, f.front.Wake(t.Context(), name, routed))
	return routed
}

func TestPromise8ANewClientInheritsNoForgottenFlow(t *testing.T) {
	f, ctx := sharedFleet.Join(t), t.Context()
	link := harness.NewLink(t, f.hub.Cluster, nil)
	routed := f.add(t, "forgotten", link.Config(f.hub.argo))
	harness.Must(t, f.front.Wake(ctx, "forgotten", routed))
	old := connected(t, routed)
	_, err := writeOnce(ctx, old)
	harness.Must(t, err)

	link.Forget()
	go func() { _, _ = writeOnce(ctx, old) }()
	harness.Eventually(t, "the link to drop bytes", func() error {
		if link.Held() == 0 {
			return errors.New("it has dropped none")
		}
		return nil
	})
	_, err = writeOnce(ctx, connected(t, routed))
	harness.Must(t, err)

	// Breakwater's own reads have left the dead connections too.
	crd := crdgen.Simple("forgotten.example.com", "Widget")
	harness.Must(t, errors.Join(f.hub.InstallCRDs(ctx, crd), f.hub.WaitServed(ctx, crd)))
	reply, err := harness.Get(ctx, connected(t, routed), "/apis", "Accept", harness.AcceptAggregatedDiscovery)
	if harness.Must(t, err); !strings.Contains(string(reply.Body), crd.Spec.Group) {
		t.Errorf("discovery lacks a new kind: status %d, %q", reply.Status, reply.Header["Warning"])
	}
}

func TestPromise8ANewClientFollowsAnAddressThatHasMoved(t *testing.T) {
	f, ctx := sharedFleet.Join(t), t.Context()
	named := func(name string) *harness.Link {
		return harness.NewLink(t, f.healthy.Cluster, func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
			w.Header().Set("Answered-By", name)
			upstream.ServeHTTP(w, r)
		})
	}
	expect := func(config *rest.Config, want string) error {
		reply, err := writeOnce(ctx, config)
		if got := reply.Header.Get("Answered-By"); err == nil && got != want {
			return fmt.Errorf("a write went to the %s server", got)
		}
		return err
	}
	link := named("old")
	routed := f.behind(t, "moved", link)
	early := connected(t, routed)
	harness.Must(t, expect(early, "old"))

	link.Retarget(named("new").URL)
	harness.Eventually(t, "a new client to reach the new server", func() error {
		// A direct client would stay where it is. This also keeps the old connection in use.
		harness.Must(t, expect(early, "old"))
		once, hangUp := context.WithCancel(ctx)
		defer hangUp()
		late, err := bed.Client(once, routed)
		return cmp.Or(err, expect(late, "new"))
	})
}

func TestAConnectionForEachObjectCostsTheAPIServerFew(t *testing.T) {
	const appliers, objects = 10, 100
	f := sharedFleet.Join(t)
	link := harness.NewLink(t, f.healthy.Cluster, nil)
	routed, before := f.behind(t, "applied", link), link.Dials()
	var applying sync.WaitGroup
	for range appliers {
		applying.Go(func() {
			for range objects / appliers {
				// As for Argo CD, client-go makes a new transport for each use of a configuration with a proxy.
				if _, err := writeOnce(t.Context(), routed); err != nil {
					t.Error(err)
				}
			}
		})
	}
	if applying.Wait(); link.Dials()-before > objects/4 {
		t.Errorf("%d writes took %d connections", objects, link.Dials()-before)
	}
}

func TestPromise9ASilentClusterIsSeldomDialled(t *testing.T) {
	const workers, requests = 24, 20
	f, ctx := sharedFleet.Join(t), t.Context()
	link := harness.NewLink(t, f.healthy.Cluster, nil)
	routed := f.behind(t, "silent", link)
	link.Silence()
	link.Cut()
	f.await(t, "silent", fleetstatus.Unreachable)

	client, before := connected(t, routed), link.Dials()
	var working sync.WaitGroup
	for range workers {
		working.Go(func() {
			for range requests {
				reply, err := harness.Get(ctx, client, "/api/v1/namespaces")
				if err = cmp.Or(err, reply.Expect(http.StatusServiceUnavailable)); err != nil || reply.Header.Get("Retry-After") != "" {
					t.Errorf("got %v, with %q", err, reply.Header)
				}
			}
		})
	}
	if working.Wait(); link.Dials()-before > workers {
		t.Errorf("%d requests made %d dials", workers*requests, link.Dials()-before)
	}
	link.Resume()
	awaitStatus(t, client, "/api/v1/namespaces", http.StatusOK)
}

func TestAReplicaReportsItsCapacity(t *testing.T) {
	report, err := sharedFleet.Join(t).front.Report(t.Context())
	if harness.Must(t, err); report.Capacity.Used <= 0 || report.Capacity.Headroom() <= 0 || !report.Capacity.Carries(500, 50_000) {
		t.Errorf("with no memory limit, it reports %+v", report.Capacity)
	}
}
