// Package backend runs the servers that a control plane calls out to, in this process and on
// loopback: an aggregated API server that can misbehave, and webhooks.
//
//	reports := backend.New(t, cluster, backend.Options{Group: "reports.example.com", Kind: "Report"})
//	harness.Must(t, reports.Register(ctx))
//	harness.Must(t, reports.SetSchemaFault(ctx, backend.DanglingReference))
//	reports.SetListFault(backend.ListsHang)
//	reports.Stop()
//
// To shadow a CRD, register a backend and then install its CRD method's result. If nothing has
// asked the API server for /openapi/v2 since it started, WaitOutage brings that to 503. Otherwise
// it freezes.
package backend

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// Options names the one kind that a backend serves. Several backends may share a group.
type Options struct {
	Group string
	// Version defaults to v1, Kind to Report, and Resource to the kind in lower case plus "s".
	Version, Kind, Resource string
	ClusterScoped           bool
	// SchemaFault is the fault that it starts with.
	SchemaFault SchemaFault
	// FailingV3Paths adds that many made-up paths to its v3 index, whose documents are 500.
	FailingV3Paths int
	// V3, if set, is served in place of its v3 document.
	V3 []byte
}

// Backend is an aggregated API server that keeps its objects in memory, also while it is stopped.
type Backend struct {
	*server
	GVK schema.GroupVersionKind
	GVR schema.GroupVersionResource

	cluster    *harness.Cluster
	namespaced bool
	api        http.Handler
	healthy    healthyDocuments
	documents  atomic.Pointer[documents]
	store      *store
	registered atomic.Bool
	lists      atomic.Pointer[injected[ListFault]]
	discovery  atomic.Pointer[injected[DiscoveryFault]]

	mu       sync.Mutex
	requests map[string]int
}

// Start starts a backend, which the cluster does not know until Register. The caller must close it.
func Start(cluster *harness.Cluster, options Options) (*Backend, error) {
	gvk := schema.GroupVersionKind{Group: options.Group, Version: cmp.Or(options.Version, "v1"), Kind: cmp.Or(options.Kind, "Report")}
	b := &Backend{
		GVK:        gvk,
		GVR:        gvk.GroupVersion().WithResource(cmp.Or(options.Resource, strings.ToLower(gvk.Kind)+"s")),
		cluster:    cluster,
		namespaced: !options.ClusterScoped,
		requests:   map[string]int{},
	}
	b.store = newStore(b.GVR.GroupResource(), gvk.Kind, b.namespaced)
	b.SetListFault(ListsWork)
	b.SetDiscoveryFault(DiscoveryFault{})
	var err error
	if b.api, err = newAPI(gvk, b.GVR.Resource, b.store); err != nil {
		return nil, fmt.Errorf("building the backend for %s: %w", gvk, err)
	}
	if b.healthy, err = readDocuments(b.api, gvk); err != nil {
		return nil, err
	}
	b.healthy.failingPaths, b.healthy.otherV3 = options.FailingV3Paths, options.V3
	if err := b.publish(options.SchemaFault); err != nil {
		return nil, err
	}
	// Only the API server may call, and it has already authorized the request.
	onlyAggregator := &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: cluster.ProxyAuthority.Pool()}
	if b.server, err = startServer(http.HandlerFunc(b.serve), onlyAggregator); err != nil {
		return nil, err
	}
	return b, nil
}

// New starts a backend that lasts as long as the test, and is then unregistered.
func New(t testing.TB, cluster *harness.Cluster, options Options) *Backend {
	t.Helper()
	b, err := Start(cluster, options)
	harness.Must(t, err)
	t.Cleanup(func() {
		defer b.Close()
		if !b.registered.Load() || !cluster.Running() {
			return
		}
		cluster.Resume()
		ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
		defer cancel()
		if err := b.Unregister(ctx); err != nil {
			t.Errorf("unregistering %s: %v", b.APIServiceName(), err)
		}
	})
	return b
}

// CRD returns a CRD that claims the same group, version and resource as the backend.
func (b *Backend) CRD() *harness.CRD {
	crd := crdgen.Simple(b.GVK.Group, b.GVK.Kind, b.GVK.Version)
	crd.Name, crd.Spec.Names.Plural = b.GVR.GroupResource().String(), b.GVR.Resource
	if !b.namespaced {
		crd.Spec.Scope = "Cluster"
	}
	return crd
}

// SetSchemaFault changes the OpenAPI documents, and prompts the API server to fetch v2 again. It
// reads the v3 index only once a minute, so Options.SchemaFault is the quick way to a fault in v3.
func (b *Backend) SetSchemaFault(ctx context.Context, fault SchemaFault) error {
	if err := b.publish(fault); err != nil || !b.registered.Load() {
		return err
	}
	return b.Nudge(ctx)
}

// Fill adds objects until the backend holds count. Lists are paged by their limit, so 501 make two pages for Argo CD.
func (b *Backend) Fill(count int) { b.store.fill(count) }

// Requests returns how many requests have come for a path, whatever their method and query.
func (b *Backend) Requests(path string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.requests[path]
}

// RequestsUnder is Requests for all paths with a prefix.
func (b *Backend) RequestsUnder(prefix string) (count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for path, requests := range b.requests {
		if strings.HasPrefix(path, prefix) {
			count += requests
		}
	}
	return count
}

func (b *Backend) publish(fault SchemaFault) error {
	documents, err := b.healthy.with(fault)
	if err == nil {
		b.documents.Store(documents)
	}
	return err
}

func (b *Backend) serve(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	b.requests[r.URL.Path]++
	b.mu.Unlock()
	switch {
	case strings.HasPrefix(r.URL.Path, "/openapi/"):
		b.documents.Load().ServeHTTP(w, r)
	case r.URL.Path == "/apis/"+b.GVK.GroupVersion().String():
		b.serveDiscovery(w, r)
	case r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/"+b.GVR.Resource):
		b.serveList(w, r)
	default:
		b.api.ServeHTTP(w, r)
	}
}
