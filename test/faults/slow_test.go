package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// slowLink stands between Breakwater and the API server.
type slowLink struct {
	// slowChecks delays each /apis beyond Breakwater's patience.
	slowChecks atomic.Bool
	// slowView delays only the protobuf form, which Breakwater reads for itself.
	slowView atomic.Bool
	// upgrading moves the hash of a built-in document, and then never sends that document.
	upgrading atomic.Bool
	// delayed and stalled count the requests that are held now.
	delayed, stalled atomic.Int32
}

const (
	stalledDocument = "/openapi/v3/apis/apps/v1"
	// lateness is beyond the 2 seconds for which Breakwater waits for a check.
	lateness = 2500 * time.Millisecond
)

func (l *slowLink) intercept(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
	switch upgrading := l.upgrading.Load(); {
	case r.URL.Path == "/apis" && (l.slowChecks.Load() || l.slowView.Load() && strings.Contains(r.Header.Get("Accept"), "protobuf")):
		l.delayed.Add(1)
		defer l.delayed.Add(-1)
		time.Sleep(lateness)
	case r.URL.Path == stalledDocument && upgrading:
		l.stalled.Add(1)
		defer l.stalled.Add(-1)
		<-r.Context().Done()
		return
	case r.URL.Path == "/openapi/v3" && upgrading:
		index := httptest.NewRecorder()
		r.Header.Del("Accept-Encoding")
		upstream.ServeHTTP(index, r)
		_, _ = w.Write(bytes.Replace(index.Body.Bytes(), []byte(stalledDocument+"?hash="), []byte(stalledDocument+"?hash=0"), 1))
		return
	}
	upstream.ServeHTTP(w, r)
}

// testSlowLink uses a server that answers everything, and some of it late.
func (b *bed) testSlowLink(t *testing.T) {
	ctx := t.Context()
	link := &slowLink{}
	link.slowChecks.Store(true)
	slow := withFront(t, b.cluster, harness.BreakwaterOptions{Upstream: harness.NewLink(t, b.cluster, link.intercept).Upstream(t)})

	var firstWarnings []string
	harness.Eventually(t, "a stale v2 whose time of confirmation moves on", func() error {
		v2, err := harness.Get(ctx, slow.through, "/openapi/v2", "Accept", harness.AcceptV2Protobuf)
		if err != nil || !warns(v2, "last confirmed at") {
			return errors.Join(err, errors.New("it is not marked stale"))
		}
		warnings := v2.Header.Values("Warning")
		if firstWarnings == nil {
			firstWarnings = warnings
		}
		if slices.Equal(warnings, firstWarnings) {
			return errors.New(strings.Join(warnings, "\n"))
		}
		return nil
	})

	link.slowChecks.Store(false)
	link.slowView.Store(true)
	get(t, slow.through, "/apis")
	for trial := range 3 {
		slow.expectInNextReply(t, fmt.Sprint("discovered", trial), "/apis", "application/json")
	}

	link.slowView.Store(false)
	link.upgrading.Store(true)
	harness.Eventually(t, "a built-in document to stall", func() error {
		if link.stalled.Load() == 0 {
			return errors.New("it has not been asked for")
		}
		if link.delayed.Load() > 0 {
			return errors.New("a check is still late, and would rightly make the next reply stale")
		}
		return nil
	})
	before := slow.metric(t, "breakwater_document_requests_total", "result=forwarded")
	slow.expectInNextReply(t, "slow", "/openapi/v2?timeout=8s", harness.AcceptV2Protobuf)
	if slow.metric(t, "breakwater_document_requests_total", "result=forwarded") != before {
		t.Error("the document was the API server's")
	}
}

// expectInNextReply installs a CRD, and fails unless the very next reply through the link has its group.
//
// A starved machine is slow beyond what the link adds, and the front then rightly falls back on its
// memory. A trial is void only if the front says so, and a direct client was slow meanwhile too.
func (b *bed) expectInNextReply(t *testing.T, name, path, accept string) {
	t.Helper()
	for void := range 5 {
		crd := crdgen.Simple(fmt.Sprintf("%s-%d.example.com", name, void), "Widget")
		harness.Must(t, b.cluster.InstallCRDs(t.Context(), crd))
		widgets := schema.GroupVersionResource{Group: crd.Spec.Group, Version: "v1", Resource: "widgets"}
		awaitAdvertised(t, b.direct, widgets, "v1", true)

		stop := b.timeDirectReads(t)
		reply, err := harness.Get(t.Context(), b.through, path, "Accept", accept)
		slowest := stop()
		harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))
		if bytes.Contains(reply.Body, []byte(crd.Spec.Group)) {
			return
		}
		if !warns(reply, "may be stale") || slowest < lateness/5 {
			t.Fatalf("%s lacks %s, with the warnings %q, while a direct read took %s at most", path, crd.Name, reply.Header.Values("Warning"), slowest)
		}
	}
	t.Fatal("the machine was too slow for every trial")
}

// timeDirectReads reads discovery directly until stop, which returns the longest time between two answers.
func (b *bed) timeDirectReads(t *testing.T) (stop func() time.Duration) {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan time.Duration)
	go func() {
		var slowest time.Duration
		last := time.Now()
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			_, _ = harness.Get(ctx, b.direct, "/apis")
			slowest, last = max(slowest, time.Since(last)), time.Now()
		}, 20*time.Millisecond)
		result <- slowest
	}()
	return func() time.Duration {
		cancel()
		return <-result
	}
}
