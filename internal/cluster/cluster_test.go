package cluster

import (
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/source"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// countingTransport stands for the callers' connection.
type countingTransport struct {
	http.Transport
	requests atomic.Int32
}

func (c *countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	c.requests.Add(1)
	return c.Transport.RoundTrip(r)
}

func newCluster(t *testing.T, handler http.HandlerFunc) (*Cluster, *countingTransport) {
	server, callers := httptest.NewServer(handler), &countingTransport{Transport: http.Transport{DisableCompression: true}}
	t.Cleanup(server.Close)
	c, err := New(&rest.Config{Host: server.URL, BearerToken: "own"}, callers, prometheus.NewRegistry())
	if err != nil {
		t.Fatal(err)
	}
	return c, callers
}

func TestADocumentComesThroughAProxyThatCompressesAndWeakensETags(t *testing.T) {
	c, callers := newCluster(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Etag", `W/"A1"`)
		switch {
		case r.Header.Get("Authorization") != "Bearer own":
			w.WriteHeader(http.StatusUnauthorized)
		case r.Header.Get("If-None-Match") == `"A1"`:
			w.WriteHeader(http.StatusNotModified)
		default:
			w.Header().Set("Content-Encoding", "gzip")
			packer := gzip.NewWriter(w)
			_, _ = io.WriteString(packer, "{}")
			packer.Close()
		}
	})
	first, err := c.Fetch(t.Context(), Request{Path: "/apis"})
	if err != nil || string(first.Body) != "{}" {
		t.Fatalf("got %+v, %v", first, err)
	}
	if second, err := c.Fetch(t.Context(), Request{Path: "/apis", Known: []string{first.Tag}}); err != nil || second.Status != http.StatusNotModified || second.Tag != "A1" {
		t.Errorf("got %+v, %v", second, err)
	}
	if callers.requests.Load() != 2 {
		t.Error("the documents did not travel on the callers' connection")
	}
}

func TestCheckStarted(t *testing.T) {
	for _, test := range []struct {
		failing                    string
		sinceOutage, sinceStarting time.Duration
		starting                   bool
	}{
		{"etcd", 0, 0, false},
		{"poststarthook/rbac", time.Hour, 0, true},
		{"poststarthook/crd-informer-synced", time.Hour, 2 * longestStart, false},
		{"informer-sync", -time.Hour, 0, true}, // The outage is still recent, however slowly the test runs.
		{"informer-sync", 2 * informerWindow, 0, false},
	} {
		c, _ := newCluster(t, func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "[-]"+test.failing+" failed", http.StatusInternalServerError)
		})
		c.outages.last.Store(new(time.Now().Add(-test.sinceOutage)))
		c.outages.starting.Store(new(time.Now().Add(-test.sinceStarting)))
		if err := c.CheckStarted(t.Context()); errors.Is(err, ErrStarting) != test.starting || (err != nil) != test.starting {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestAnAccountIsLimitedUntilItIsGivenRights(t *testing.T) {
	var granted atomic.Bool
	c, _ := newCluster(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch query := r.URL.Query(); {
		case !granted.Load():
			w.WriteHeader(http.StatusForbidden)
		case query.Has("sendInitialEvents"):
			w.WriteHeader(http.StatusBadRequest)
		case query.Has("watch"):
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		case strings.HasSuffix(r.URL.Path, "/apiservices"):
			_, _ = io.WriteString(w, `{"kind":"APIServiceList","apiVersion":"apiregistration.k8s.io/v1","metadata":{"resourceVersion":"1"},
				"items":[{"metadata":{"name":"v1.backend"},"spec":{"group":"backend","version":"v1","service":{}}}]}`)
		default:
			_, _ = io.WriteString(w, `{"kind":"PartialObjectMetadataList","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"1"},"items":[]}`)
		}
	})
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	seen := make(chan *Origins, 8)
	watching.Go(func() { _ = c.Watch(ctx, Watcher{CRD: func(CRDEvent) {}, Origins: func(o *Origins) { seen <- o }}) })

	for _, want := range []map[string]source.Origin{
		{"apps": source.BuiltIn, "backend": source.Aggregated, "custom": source.Aggregated},
		{"": source.BuiltIn, "backend": source.Aggregated, "custom": source.CRD},
	} {
		select {
		case origins := <-seen:
			for group, origin := range want {
				if got := origins.Of(schema.GroupVersion{Group: group, Version: "v1"}); got != origin || origins.Limited == granted.Load() {
					t.Errorf("with limited=%t, %q is %s", origins.Limited, group, got)
				}
			}
		case <-ctx.Done():
			t.Fatal("no origins came")
		}
		granted.Store(true)
	}
}

func TestAPanicInAHandlerEndsOnlyTheWatch(t *testing.T) {
	c, _ := newCluster(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if strings.HasSuffix(r.URL.Path, "/a") {
			_, _ = io.WriteString(w, `{"kind":"CustomResourceDefinition","apiVersion":"apiextensions.k8s.io/v1","metadata":{"name":"a"}}`)
			return
		}
		_, _ = io.WriteString(w, `{"kind":"PartialObjectMetadataList","apiVersion":"meta.k8s.io/v1","items":[{"metadata":{"name":"a"}}]}`)
	})
	if err := c.Watch(t.Context(), Watcher{CRD: func(CRDEvent) { panic("a bug") }}); !errors.Is(err, errPanic) {
		t.Errorf("got: %v", err)
	}
}
