package faults

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// TestTheFirstDocuments starts Breakwater with an empty cache. Each part leaves the API server more broken than the last.
func TestTheFirstDocuments(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	crds := crdgen.Providers(1, 24)
	harness.Must(t, cluster.InstallCRDs(t.Context(), crds...))
	t.Run("a slow build holds up no client", func(t *testing.T) { testSlowFirstBuild(t, cluster, crds) })
	t.Run("a frozen v2 never wins", func(t *testing.T) { testFrozenV2Loses(t, cluster, crds[0]) })
	t.Run("after a restart with a lost key", func(t *testing.T) { testLostKey(t, cluster) })
}

// heldBuild is a Breakwater at 150 ms from the API server, whose first build cannot end before release.
type heldBuild struct {
	*bed
	link    *harness.Link
	release func()

	mu sync.Mutex
	// answered holds the paths that Breakwater has read for itself.
	answered []string
}

func holdFirstBuild(t *testing.T, cluster *harness.Cluster) *heldBuild {
	released := make(chan struct{})
	h := &heldBuild{release: sync.OnceFunc(func() { close(released) })}
	h.link = harness.NewLink(t, cluster, func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
		if strings.HasPrefix(r.URL.Path, "/openapi/v3/") && !strings.Contains(r.URL.Path, ".example.com") {
			select {
			case <-released:
			case <-r.Context().Done():
				return
			}
		}
		if upstream.ServeHTTP(w, r); strings.HasPrefix(r.UserAgent(), "breakwater/") {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.answered = append(h.answered, r.URL.Path)
		}
	})
	h.link.Shape(150*time.Millisecond, 200e6)
	h.bed = withFront(t, cluster, harness.BreakwaterOptions{Upstream: h.link.Upstream(t), Live: true})
	return h
}

func (h *heldBuild) hasRead(matches func(path string) bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.answered, matches)
}

func (h *heldBuild) awaitOwnV2(t *testing.T) {
	harness.Eventually(t, "Breakwater's own v2", func() error {
		if get(t, h.through, "/openapi/v2", "Accept", harness.AcceptV2Protobuf); h.metric(t, "breakwater_document_requests_total", "document=openapi_v2", "result=current") == 0 {
			return errors.New("each reply has been the API server's")
		}
		return nil
	})
}

func testSlowFirstBuild(t *testing.T, cluster *harness.Cluster, crds []*harness.CRD) {
	kindOf := func(crd *harness.CRD) schema.GroupVersionKind {
		return schema.GroupVersionKind{Group: crd.Spec.Group, Version: crd.Spec.Versions[0].Name, Kind: crd.Spec.Names.Kind}
	}
	awaitDirectV2(t, cluster, kindOf(crds[len(crds)-1]))
	directLink := harness.NewLink(t, cluster, nil)
	direct := get(t, directLink.Config(cluster.Admin), "/openapi/v2", "Accept", harness.AcceptV2Protobuf)

	h := holdFirstBuild(t, cluster)
	_, kinds, err := schemaOf(asArgo(h.through))
	harness.Must(t, err)
	for _, crd := range crds {
		if kinds.Type(kindOf(crd)) == nil {
			t.Errorf("Argo CD's schema lacks %s", crd.Name)
		}
	}
	if lean := get(t, asArgo(h.through), "/openapi/v2", "Accept", harness.AcceptV2Protobuf); len(lean.Body) > len(direct.Body)/4 {
		t.Errorf("Argo CD got %d of %d bytes, which is not the lean schema", len(lean.Body), len(direct.Body))
	}
	if full := get(t, h.through, "/openapi/v2", "Accept", harness.AcceptV2Protobuf); !bytes.Equal(full.Body, direct.Body) {
		t.Error("another client did not get the API server's v2")
	}
	// The three replies share one download. The built-in v3 documents, which the API server does not compress, are still held.
	const allowance = 1 << 20
	if got, want := h.link.Received(), directLink.Received()+allowance; got > want {
		t.Errorf("the link has carried %d bytes, and directly %d", got, directLink.Received())
	}
	t.Logf("with the build held, the link has carried %d bytes, and directly %d", h.link.Received(), directLink.Received())
	for _, path := range []string{"/openapi/v2", "/openapi/v3", "/openapi/v3/apis/" + kindOf(crds[0]).GroupVersion().String()} {
		if !bytes.Contains(get(t, h.through, path).Body, []byte(crds[0].Spec.Group)) {
			t.Errorf("%s lacks %s", path, crds[0].Spec.Group)
		}
	}
	if h.metric(t, "breakwater_document_requests_total", "document=openapi_v2", "result=current") > 0 {
		t.Fatal("the build was not held")
	}

	before := h.link.Received()
	h.release()
	h.awaitOwnV2(t)
	t.Logf("the rest of the build took %d bytes", h.link.Received()-before)
	if h.hasRead(func(read string) bool { return path.Base(path.Dir(read)) == "customresourcedefinitions" }) {
		t.Error("CRDs were fetched one by one")
	}
}

func awaitDirectV2(t *testing.T, cluster *harness.Cluster, kind schema.GroupVersionKind) {
	harness.Eventually(t, "the API server's v2 to have "+kind.Kind, func() error {
		_, kinds, err := schemaOf(cluster.Config(cluster.Admin))
		if err == nil && kinds.Type(kind) == nil {
			return errors.New("it does not")
		}
		return err
	})
}

// The frozen document has every kind and parses, and lacks only a later edit.
func testFrozenV2Loses(t *testing.T, cluster *harness.Cluster, edited *harness.CRD) {
	const edit = "A description from after the freeze."
	ctx, direct := t.Context(), cluster.Config(cluster.Admin)
	awaitEdit := func(shows bool) {
		harness.Eventually(t, fmt.Sprint("the API server's v2 to show the edit: ", shows), func() error {
			if bytes.Contains(get(t, direct, "/openapi/v2", "Accept", harness.AcceptV2Protobuf).Body, []byte(edit)) != shows {
				return errors.New("not yet")
			}
			return nil
		})
	}
	get(t, direct, "/openapi/v2") // Once a CRD is shadowed, the API server goes back to the first document that it served.
	harness.Must(t, cluster.EditCRD(ctx, edited.Name, func(crd *harness.CRD) { crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Description = edit }))
	reports := backend.New(t, cluster, backend.Options{Group: "reports.example.com"})
	harness.Must(t, errors.Join(reports.Register(ctx), reports.WaitV2Fetched(ctx)))
	awaitEdit(true)
	harness.Must(t, cluster.InstallCRDs(ctx, reports.CRD()))
	awaitEdit(false)

	h := holdFirstBuild(t, cluster)
	answered := make(chan error, 1)
	go func() {
		reply, err := harness.Get(ctx, h.through, "/openapi/v2?timeout=5m", "Accept", harness.AcceptV2Protobuf)
		if err == nil && !bytes.Contains(reply.Body, []byte(edit)) {
			err = fmt.Errorf("the reply, with status %d, lacks the edit", reply.Status)
		}
		answered <- err
	}()
	harness.Eventually(t, "Breakwater to read the API server's v2", func() error {
		if len(answered) == 0 && !h.hasRead(func(path string) bool { return path == "/openapi/v2" }) {
			return errors.New("it has not")
		}
		return nil
	})
	h.release()
	harness.Must(t, <-answered)
	harness.Must(t, reports.Unregister(ctx))
}

// The API server's own informer of Secrets never syncs, so /readyz fails for good while the server serves.
func testLostKey(t *testing.T, cluster *harness.Cluster) {
	ctx := t.Context()
	account, err := cluster.BreakwaterAccount(ctx)
	harness.Must(t, err)
	_, err = cluster.StoreUnderLostKey(ctx)
	harness.Must(t, err)
	cluster.Kill()
	harness.Must(t, cluster.Launch())
	onlyInformersFail := func() error {
		readyz, err := harness.Get(ctx, cluster.Config(cluster.Admin), "/readyz")
		if report := string(readyz.Body); err == nil && (!strings.Contains(report, "[-]informer-sync") || strings.Count(report, "[-]") > 1) {
			return errors.New(report)
		}
		return err
	}
	harness.Eventually(t, "only informer-sync to fail", onlyInformersFail)

	b := withFront(t, cluster, harness.BreakwaterOptions{Cold: true, Upstream: cluster.Config(account)})
	for _, path := range []string{"/apis", "/openapi/v2"} {
		get(t, b.through, path)
	}
	if own := b.metric(t, "breakwater_document_requests_total", "result=current"); own == 0 {
		t.Error("the documents were forwarded")
	}
	secrets, err := harness.Get(ctx, b.through, "/api/v1/secrets")
	harness.Must(t, errors.Join(err, secrets.Expect(http.StatusInternalServerError), onlyInformersFail()))
}
