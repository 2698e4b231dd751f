package upstream

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// Both control planes stay up, so nothing but the identity tells Breakwater that the address has moved.
func TestDocumentsAndObjectsComeFromOneCluster(t *testing.T) {
	t.Parallel()
	// Each cluster accepts the other's token, as when both use one identity provider. Here the link swaps it.
	entrance := func(t *testing.T, p *plane) *harness.Link {
		return harness.NewLink(t, p.Cluster, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			r.Header.Set("Authorization", "Bearer "+p.argo.Token)
			next.ServeHTTP(w, r)
		})
	}
	for name, editsSecret := range map[string]bool{"address-moves": false, "secret-follows": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			address, err := harness.StartLink(entrance(t, hub).URL)
			harness.Must(t, err)
			t.Cleanup(address.Close)
			direct := address.Route(hub.Config(hub.argo))
			if !editsSecret {
				direct.CAData = slices.Concat(hub.Authority.PEM, other.Authority.PEM)
			}
			routed, err := front.Add(ctx, name, direct)
			harness.Must(t, err)
			harness.Must(t, front.Wake(ctx, name, routed))
			old, err := bed.Client(ctx, routed)
			harness.Must(t, err)
			// reaches returns the plane whose objects a client gets. The documents that it then gets must be of that plane too.
			reaches := func(config *rest.Config) *plane {
				config, err := bed.Client(ctx, config)
				harness.Must(t, err)
				crds, err := harness.Get(ctx, config, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
				if harness.Must(t, err); !bytes.Contains(crds.Body, []byte(other.group)) {
					return hub
				}
				for _, path := range []string{"/openapi/v2", "/apis", "/openapi/v3"} {
					reply, err := harness.Get(ctx, config, path)
					if harness.Must(t, err); bytes.Contains(reply.Body, []byte(hub.group)) {
						t.Fatalf("objects come from the new cluster, and %s from the old", path)
					}
				}
				return other
			}
			if get(t, old, "/openapi/v2", http.StatusOK); reaches(old) != hub {
				t.Fatal("it does not begin with the old cluster")
			}

			address.Retarget(entrance(t, other).URL)
			if editsSecret {
				direct.CAData = other.Authority.PEM
				routed = front.Route(direct)
				put(t, bed.Secret(name, routed))
			}
			harness.Eventually(t, "a new client to reach the new cluster", func() error {
				if p := reaches(routed); p != other {
					return fmt.Errorf("it reaches %s", p.group)
				}
				return nil
			})
			awaitMetric(t, front.Breakwater, "breakwater_cluster_restarts_total", "cluster="+name, "cause=cutover")
			if reaches(old) != other {
				t.Error("an earlier client gets the old cluster's objects, beside the new one's documents")
			}
			harness.Must(t, front.Wake(ctx, name, routed))
			if reply := get(t, routed, "/openapi/v2", http.StatusOK); !bytes.Contains(reply.Body, []byte(other.group)) || bytes.Contains(reply.Body, []byte(hub.group)) {
				t.Error("the schema is not the new cluster's")
			}
		})
	}
}
