package differential

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"breakwater.dev/breakwater/test/harness"
)

// Directly, a cluster with more than twenty kinds never finishes loading.
func (b bed) testPassingListErrors(t *testing.T) {
	const (
		cause = "etcdserver: leader changed"
		loads = 10
	)
	var lists, failures atomic.Int64
	link := harness.NewLink(t, b.cluster, func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
		if !r.URL.Query().Has("limit") || r.UserAgent() != harness.ArgoUserAgent || lists.Add(1)%20 != 0 {
			upstream.ServeHTTP(w, r)
			return
		}
		failures.Add(1)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = io.WriteString(w, `{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","message":"`+cause+`","code":500}`)
	})
	healthy, err := harness.ArgoSyncCluster(t.Context(), b.cluster.Config(b.cluster.Admin), 1)
	harness.Must(t, err)
	if _, err := harness.ArgoSyncCluster(t.Context(), link.Config(b.cluster.Admin), 1); err == nil || !strings.Contains(err.Error(), cause) {
		t.Fatalf("directly, got the error %v", err)
	}

	front := harness.NewBreakwater(t, b.cluster, harness.BreakwaterOptions{Upstream: link.Upstream(t)})
	var lost []error
	for load := range loads {
		before := failures.Load()
		result, err := harness.ArgoSyncCluster(t.Context(), front.Config(b.cluster.Admin), 1)
		switch {
		case err != nil:
			lost = append(lost, err)
		case failures.Load() == before:
			t.Errorf("load %d met no error", load)
		case len(missing(healthy.Watched, result.Watched)) > 0:
			t.Errorf("load %d does not watch %v", load, missing(healthy.Watched, result.Watched))
		}
	}
	t.Logf("%d of %d first loads succeeded, with %d failed lists in all", loads-len(lost), loads, failures.Load())
	if len(lost) > loads/10 {
		t.Errorf("these loads failed: %v", lost)
	}
}
