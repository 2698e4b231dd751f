package faults

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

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
	stalled   atomic.Int32
}

const (
	stalledDocument = "/openapi/v3/apis/apps/v1"
	// lateness is beyond the 2 seconds for which Breakwater waits for a check.
	lateness = 2500 * time.Millisecond
)

func (l *slowLink) intercept(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
	switch upgrading := l.upgrading.Load(); {
	case r.URL.Path == "/apis" && (l.slowChecks.Load() || l.slowView.Load() && strings.Contains(r.Header.Get("Accept"), "protobuf")):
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
	tries := 0
	harness.Eventually(t, "a new CRD in the very next discovery reply", func() error {
		tries++
		crd := crdgen.Simple(fmt.Sprintf("try%d.example.com", tries), "Widget")
		harness.Must(t, errors.Join(b.cluster.InstallCRDs(ctx, crd), b.cluster.WaitServed(ctx, crd)))
		groups, err := harness.Get(ctx, slow.through, "/apis")
		if err == nil && !bytes.Contains(groups.Body, []byte(crd.Spec.Group)) {
			err = errors.New("it is missing")
		}
		return err
	})

	link.slowView.Store(false)
	link.upgrading.Store(true)
	harness.Eventually(t, "a built-in document to stall", func() error {
		if link.stalled.Load() == 0 {
			return errors.New("it has not been asked for")
		}
		return nil
	})
	harness.Must(t, b.cluster.InstallCRDs(ctx, crdgen.Simple("slow.example.com", "Widget")))
	harness.Eventually(t, "a current v2 while it stalls", func() error {
		v2, err := harness.Get(ctx, slow.through, "/openapi/v2?timeout=8s", "Accept", harness.AcceptV2Protobuf)
		harness.Must(t, err)
		// Only the API server sets this header.
		if v2.Header.Get("Audit-Id") != "" {
			t.Fatal("the request was forwarded")
		}
		if warns(v2, "may be stale") || link.stalled.Load() == 0 || !bytes.Contains(v2.Body, []byte("com.example.slow.v1.Widget")) {
			return errors.New("it is stale, or the stall is over")
		}
		return nil
	})
}
