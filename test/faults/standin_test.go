package faults

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// Each form is last read before two CRDs come, so its last good copy would make Argo CD prune their objects.
func TestPromise8DiscoveryInAnOutageHasTheKindsThatCameBeforeIt(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	harness.Must(t, cluster.InstallCRDs(ctx, crdgen.Simple("example.com", "Widget")))
	var down atomic.Bool
	link := harness.NewLink(t, cluster, func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
		if down.Load() {
			http.Error(w, "injected", http.StatusInternalServerError)
			return
		}
		upstream.ServeHTTP(w, r)
	})
	b := withFront(t, cluster, harness.BreakwaterOptions{Upstream: link.Upstream(t)})
	forms := []struct {
		path, accept string
		compare      func(t *testing.T, b *bed, path, accept string) string
	}{
		{"/apis", harness.AcceptAggregatedDiscovery, diffFromDirect[apidiscoveryv2.APIGroupDiscoveryList]},
		{"/apis", "application/json", diffFromDirect[metav1.APIGroupList]},
		{"/apis/example.com", "application/json", diffFromDirect[metav1.APIGroup]},
		{"/apis/example.com/v1", "application/json", diffFromDirect[metav1.APIResourceList]},
	}
	for _, form := range forms {
		get(t, b.through, form.path, "Accept", form.accept)
	}

	sameVersion, newVersion := crdgen.Simple("example.com", "Gadget"), crdgen.Simple("example.com", "Gizmo")
	newVersion.Spec.Versions[0].Name = "v2"
	harness.Must(t, errors.Join(cluster.InstallCRDs(ctx, sameVersion, newVersion), cluster.WaitServed(ctx, sameVersion, newVersion)))
	get(t, b.through, "/openapi/v2") // This makes the front poll the list of APIs now.
	down.Store(true)

	for _, form := range forms {
		reply, err := harness.Get(ctx, b.through, form.path, "Accept", form.accept)
		harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))
		if !warns(reply, "may be stale") {
			t.Fatalf("%s is not marked stale, so the outage did not reach it", form.path)
		}
		if diff := form.compare(t, b, form.path, form.accept); diff != "" {
			t.Errorf("%s as %s differs (-direct +through):\n%s", form.path, form.accept, diff)
		}
	}
}

func diffFromDirect[T any](t *testing.T, b *bed, path, accept string) string {
	var direct, through T
	harness.Must(t, errors.Join(getJSON(t, b.direct, path, accept, &direct), getJSON(t, b.through, path, accept, &through)))
	// Aggregated discovery has no storage version hashes, and spells out each resource's group and version.
	return cmp.Diff(direct, through, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(metav1.APIResource{}, "StorageVersionHash", "Group", "Version"),
		cmpopts.SortSlices(func(a, b metav1.APIResource) int { return strings.Compare(a.Name, b.Name) }))
}
