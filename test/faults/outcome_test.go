package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

var (
	seed      = flag.Uint64("seed", 1, "Decides which failing lists the property test tries.")
	listCases = flag.Int("lists", 12, "How many failing lists the property test tries.")
)

func TestNoFailedListCostsTheCluster(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	reports := b.newPagedBackend(t, "lists.example.com")
	for _, c := range []struct {
		name  string
		fault backend.ListFault
	}{
		{"401", backend.ListFault{Status: http.StatusUnauthorized}},
		{"403", backend.ListFault{Status: http.StatusForbidden}},
		{"404", backend.ListFault{Status: http.StatusNotFound}},
		{"405", backend.ListFault{Status: http.StatusMethodNotAllowed}},
		{"504 for a full page alone", backend.ListFault{Status: http.StatusGatewayTimeout, MinLimit: 500}},
		{"410 on page two", backend.ListFault{Status: http.StatusGone, Page: 2}},
		{"429 for this kind alone", backend.ListFault{Status: http.StatusTooManyRequests}},
		{"a last page that is cut", backend.ListFault{Body: backend.CutBody, Page: 3}},
		{"a 200 that ends halfway", backend.ListFault{Body: backend.ShortBody}},
		{"a 200 that is a web page", backend.ListFault{Body: backend.HTMLBody}},
	} {
		t.Run(c.name, func(t *testing.T) { b.testListFault(t, reports, c.fault) })
	}
	t.Run("an object in a dropped version", func(t *testing.T) {
		widgets, repair, err := b.cluster.StoreInDroppedVersion(t.Context(), "dropped.example.com", "Widget")
		harness.Must(t, err)
		b.expectContained(t, widgets, "Widget", repair)
	})
	t.Run("a Secret under a lost key", func(t *testing.T) {
		repair, err := b.cluster.StoreUnderLostKey(t.Context())
		harness.Must(t, err)
		b.expectContained(t, schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, "Secret", repair)
	})
	t.Run("a kind that RBAC forbids is not hidden", b.testForbiddenKind)
	t.Run("one failure is repeated, and withholds nothing", func(t *testing.T) { b.testOneFailure(t, reports) })
	t.Run("a new token is told at once", func(t *testing.T) { b.testTokenRotation(t, reports) })
	t.Run("a server that fails all lists withholds nothing", b.testAllListsFail)
}

// Kubernetes 1.29 has no admission policy, so nothing could hold an Application's deletion.
func TestOnTheOldestReleaseNoApplicationIsBlinded(t *testing.T) {
	t.Parallel()
	b := withFront(t, harness.NewCluster(t, harness.ClusterOptions{Version: harness.Oldest}), harness.BreakwaterOptions{})
	webhook := backend.NewWebhook(t, backend.Conversion())
	crd := crdgen.Simple("converted.example.com", "Widget", "v1beta1", "v1")
	crd.Spec.Conversion = backend.ConvertWith(webhook.ClientConfig())
	b.installConverted(t, crd)
	webhook.Stop()
	b.awaitArgoFailure(t, "conversion webhook for")
	if watched := b.syncThrough(t, 3).Watched; !slices.Contains(watched, "converted.example.com/v1beta1/Widget") {
		t.Errorf("the stored version needs no hold, yet it watches %v", watched)
	}

	_, err := b.cluster.StoreUnderLostKey(t.Context())
	harness.Must(t, err)
	b.expectNotWithheld(t, "Kubernetes 1.30")
}

func TestAnyFailingListIsContained(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	reports := b.newPagedBackend(t, "lists.example.com")
	random := rand.New(rand.NewPCG(*seed, 0))
	for range *listCases {
		fault := randomListFault(random)
		t.Run(fmt.Sprintf("%+v", fault), func(t *testing.T) { b.testListFault(t, reports, fault) })
	}
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomListFault(random *rand.Rand) backend.ListFault {
	fault := backend.ListFault{
		Status:   oneOf(random, 400+random.IntN(32), 500+random.IntN(12)),
		Body:     oneOf(random, backend.StatusBody, backend.EmptyBody, backend.HTMLBody, backend.CutBody, backend.ShortBody, backend.HangUp),
		Page:     1 + random.IntN(3),
		MinLimit: oneOf(random, 0, 2, 500),
		// The longest outlasts the time for which discovery waits for a repeated list.
		Delay: oneOf(random, 0, 0, 300*time.Millisecond, 2500*time.Millisecond),
	}
	if fault.Body != backend.StatusBody && random.IntN(2) == 0 {
		fault.Status = http.StatusOK
	}
	return fault
}

// newPagedBackend registers Reports, of which Argo CD gets three pages.
func (b *bed) newPagedBackend(t *testing.T, group string) *backend.Backend {
	// Without a CRD, Argo CD could not be made to catch up.
	harness.Must(t, b.cluster.InstallCRDs(t.Context(), crdgen.Simple("any."+group, "Thing")))
	reports := backend.New(t, b.cluster, backend.Options{Group: group})
	reports.Fill(1001)
	harness.Must(t, reports.Register(t.Context()))
	awaitAdvertised(t, b.through, reports.GVR, "v1", true)
	return reports
}

func (b *bed) testListFault(t *testing.T, reports *backend.Backend, fault backend.ListFault) {
	reports.SetListFault(fault)
	b.expectContained(t, reports.GVR, reports.GVK.Kind, func(context.Context) error {
		reports.SetListFault(backend.ListsWork)
		return nil
	})
}

// expectContained holds that a kind whose lists fail costs Argo CD the cluster directly, and only that kind through the front.
func (b *bed) expectContained(t *testing.T, resource schema.GroupVersionResource, kind string, repair harness.Repair) {
	t.Helper()
	agent := asArgo(b.through)
	defer func() {
		harness.Must(t, repair(t.Context()))
		awaitAdvertised(t, agent, resource, resource.Version, true)
	}()
	b.awaitArgoFailure(t, "failed to load initial state of resource "+schema.GroupKind{Group: resource.Group, Kind: kind}.String())

	result := b.syncThrough(t, 3)
	expectWithheld(t, result, resource.GroupVersion().String()+"/"+kind)
	reply := get(t, agent, rootOf(resource), "Accept", harness.AcceptAggregatedDiscovery)
	if !warns(reply, resource.GroupVersion().String()) || !warns(reply, resource.Resource) {
		t.Errorf("no warning names %s: %q", resource, reply.Header.Values("Warning"))
	}
	t.Logf("kept at try %d: %q", len(result.ClusterErrors)+1, reply.Header.Values("Warning"))
}

// expectWithheld checks that the engine watches all but one kind, which stays a capability for Helm.
func expectWithheld(t *testing.T, result harness.ArgoResult, kind string) {
	t.Helper()
	if slices.Contains(result.Watched, kind) || !slices.Contains(result.Capabilities, kind) {
		t.Errorf("%s is watched: %t, and a capability: %t", kind, slices.Contains(result.Watched, kind), slices.Contains(result.Capabilities, kind))
	}
	for _, other := range []string{"v1/ConfigMap", "apps/v1/Deployment"} {
		if !slices.Contains(result.Watched, other) {
			t.Errorf("%s is not watched", other)
		}
	}
}

func (b *bed) testForbiddenKind(t *testing.T) {
	ctx := t.Context()
	agent, err := b.cluster.NewUser(ctx, "old-role")
	harness.Must(t, errors.Join(err, b.cluster.GrantPresentGroups(ctx, agent)))
	crd := crdgen.Simple("new.example.com", "Widget")
	harness.Must(t, b.cluster.InstallCRDs(ctx, crd))
	widgets := schema.GroupVersionResource{Group: crd.Spec.Group, Version: "v1", Resource: "widgets"}
	awaitAdvertised(t, b.direct, widgets, "v1", true)

	asAgent := &bed{direct: b.cluster.Config(agent)}
	asAgent.awaitArgoFailure(t, crd.Name+" is forbidden")
	if _, err := harness.ArgoSyncCluster(ctx, b.front.Config(agent), 3); err == nil || !strings.Contains(err.Error(), crd.Name+" is forbidden") {
		t.Fatalf("got %v, want RBAC's refusal", err)
	}
	harness.Eventually(t, "the finding", func() error {
		if b.metric(t, "breakwater_findings", "rule=forbidden-resource") == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	if entry, err := aggregatedEntry(t, asArgo(b.front.Config(agent)), widgets); err != nil || !slices.Contains(entry.Verbs, "list") {
		t.Errorf("got %+v, %v", entry, err)
	}
}

func (b *bed) testOneFailure(t *testing.T, reports *backend.Backend) {
	defer reports.SetListFault(backend.ListsWork)
	for config, failedLoads := range map[*rest.Config]int{b.direct: 1, b.through: 0} {
		reports.SetListFault(backend.ListFault{Status: http.StatusInternalServerError, Times: 1})
		result, err := harness.ArgoSyncCluster(t.Context(), config, 2)
		harness.Must(t, err)
		if len(result.ClusterErrors) != failedLoads || reports.ListFailures() == 0 || !slices.Contains(result.Watched, reports.GVK.Group+"/v1/Report") {
			t.Errorf("%s: got the errors %q, and it watches %v", config.Host, result.ClusterErrors, result.Watched)
		}
	}
}

func (b *bed) testTokenRotation(t *testing.T, reports *backend.Backend) {
	ctx := t.Context()
	old, err := b.cluster.NewUser(ctx, "rotating", harness.Rule("*", "*", "*"))
	harness.Must(t, err)
	reports.SetListFault(backend.ListsFail)
	defer reports.SetListFault(backend.ListsWork)
	result, err := harness.ArgoSyncCluster(ctx, b.front.Config(old), 3)
	harness.Must(t, err)
	if len(result.ClusterErrors) == 0 {
		t.Fatal("no list failed")
	}

	renewed, err := b.cluster.ServiceAccount(ctx, "default", "rotating")
	if harness.Must(t, err); renewed.Token == old.Token {
		t.Fatal("the token is the same")
	}
	result, err = harness.ArgoSyncCluster(ctx, b.front.Config(renewed), 1)
	harness.Must(t, err)
	expectWithheld(t, result, reports.GVK.Group+"/v1/Report")
}

// The documents are answered throughout, so only the lists themselves show that no one kind is at fault.
func (b *bed) testAllListsFail(t *testing.T) {
	var failure atomic.Int64
	link := harness.NewLink(t, b.cluster, func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
		if code := int(failure.Load()); code != 0 && r.URL.Query().Has("limit") {
			http.Error(w, "try again later", code)
			return
		}
		upstream.ServeHTTP(w, r)
	})
	linked := withFront(t, b.cluster, harness.BreakwaterOptions{Upstream: link.Upstream(t)})
	healthy, err := harness.ArgoSyncCluster(t.Context(), b.direct, 1)
	harness.Must(t, err)
	expectAllWatched := func(t *testing.T) {
		if watched := linked.syncThrough(t, 1).Watched; !slices.Equal(watched, healthy.Watched) {
			t.Errorf("afterwards it watches other kinds (-direct +through):\n%s", cmp.Diff(healthy.Watched, watched))
		}
	}
	expectNothingWithheld := func(t *testing.T) {
		for _, root := range []string{"/api", "/apis"} {
			reply, err := harness.Get(t.Context(), asArgo(linked.through), root, "Accept", harness.AcceptAggregatedDiscovery)
			if harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK))); warns(reply, "withheld") {
				t.Errorf("got the warnings %q", reply.Header.Values("Warning"))
			}
		}
	}

	for _, code := range []int{http.StatusTooManyRequests, http.StatusInternalServerError} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			failure.Store(int64(code))
			defer failure.Store(0)
			for tries, config := range map[int]*rest.Config{1: link.Config(b.cluster.Admin), 3: linked.through} {
				if result, err := harness.ArgoSyncCluster(t.Context(), config, tries); err == nil {
					t.Errorf("%s: the engine has the cluster though no list works, and watches %v", config.Host, result.Watched)
				}
			}
			expectNothingWithheld(t)
			failure.Store(0)
			expectAllWatched(t)
		})
	}
	t.Run("it is down", func(t *testing.T) {
		linked = b
		expectAllWatched(t)
		b.cluster.Kill()
		// These are the engine's requests without its pauses: it would repeat each list for ten seconds.
		for range 3 {
			for _, list := range []string{"/api/v1/secrets", "/apis/apps/v1/deployments", "/apis/lists.example.com/v1/reports"} {
				if got := status(t, asArgo(b.through), list+"?limit=500"); got < http.StatusInternalServerError {
					t.Fatalf("%s is %d", list, got)
				}
			}
			expectNothingWithheld(t)
		}
		harness.Must(t, b.cluster.Start(t.Context()))
		harness.Eventually(t, "the API server to serve all its kinds", func() error {
			result, err := harness.ArgoSyncCluster(t.Context(), b.direct, 1)
			if err == nil && !slices.Equal(result.Watched, healthy.Watched) {
				return fmt.Errorf("it serves %v", result.Watched)
			}
			return err
		})
		expectAllWatched(t)
	})
}
