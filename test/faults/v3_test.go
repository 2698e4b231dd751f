package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// window is the time over which Breakwater's own requests are counted. A slow machine only lowers the count.
const window = 10 * time.Second

func TestV3Faults(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	t.Run("failing paths in a backend's index are retried patiently", b.testFailingV3Paths)
	t.Run("a cold start in a v3 outage retries patiently", b.testV3Outage)
	t.Run("a null among a schema's items gets an answer", b.testNullItems)
	// This one comes last, since it stalls upstream's own controllers.
	t.Run("a hanging backend does not stall a CRD's v3", b.testStalledV3)
}

func awaitBody(t *testing.T, config *rest.Config, path, text string) {
	t.Helper()
	harness.Eventually(t, path+" to hold "+text, func() error {
		reply, err := harness.Get(t.Context(), config, path)
		if err == nil && !strings.Contains(string(reply.Body), text) {
			return fmt.Errorf("got %d %.200s", reply.Status, reply.Body)
		}
		return err
	})
}

// readForAWindow keeps a client busy with the documents, so that a retry for each request would show.
func (b *bed) readForAWindow(t *testing.T, paths ...string) {
	ctx, cancel := context.WithTimeout(t.Context(), window)
	defer cancel()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, path := range paths {
			if _, err := harness.Get(ctx, b.through, path, "If-None-Match", "*"); err != nil && ctx.Err() == nil {
				t.Error(err)
			}
		}
	}, 100*time.Millisecond)
}

func (b *bed) testFailingV3Paths(t *testing.T) {
	reports := backend.New(t, b.cluster, backend.Options{Group: "paths.example.com", FailingV3Paths: 5})
	harness.Must(t, reports.Register(t.Context()))
	last := backend.FailingV3Prefix + "4"
	awaitBody(t, b.direct, "/openapi/v3", last)
	if got := status(t, b.direct, last); got != http.StatusInternalServerError {
		t.Fatalf("%s is %d", last, got)
	}

	awaitBody(t, b.through, "/openapi/v3", last)
	// The count starts with the fault, when retries are quickest. One request was the test's own.
	b.readForAWindow(t, "/openapi/v2", "/openapi/v3")
	requests := reports.RequestsUnder(backend.FailingV3Prefix) - 1
	t.Logf("five failing paths cost %d requests in %s", requests, window)
	if requests > 50 {
		t.Error("want at most 50")
	}
	b.awaitDescription(t, reports, backend.Description)
}

func (b *bed) testV3Outage(t *testing.T) {
	var over atomic.Bool
	var requests, refused atomic.Int64
	link := harness.NewLink(t, b.cluster, func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
		requests.Add(1)
		if strings.HasPrefix(r.URL.Path, "/openapi/v3/") && !over.Load() {
			refused.Add(1)
			http.Error(w, "service unavailable", http.StatusServiceUnavailable)
			return
		}
		upstream.ServeHTTP(w, r)
	})
	cold := withFront(t, b.cluster, harness.BreakwaterOptions{Upstream: link.Upstream(t), Live: true})
	harness.Eventually(t, "the front to meet the outage", func() error {
		if refused.Load() == 0 {
			return errors.New("it has asked for no document")
		}
		return nil
	})
	before := requests.Load()
	cold.readForAWindow(t)
	sent := requests.Load() - before
	t.Logf("it sent %d requests in %s", sent, window)
	// That is a few tries for each of some 25 documents.
	if sent > 250 {
		t.Error("want at most 250")
	}

	over.Store(true)
	ended := time.Now()
	harness.Eventually(t, "the front to be ready", func() error { return probe(t.Context(), cold.front, "/readyz") })
	t.Logf("it was ready %s after the outage", time.Since(ended).Round(time.Millisecond))
	cold.syncThrough(t, 1)
}

func (b *bed) testNullItems(t *testing.T) {
	reports := backend.New(t, b.cluster, backend.Options{Group: "null.example.com", SchemaFault: backend.NullItems})
	harness.Must(t, reports.Register(t.Context()))
	const path = "/openapi/v3/apis/null.example.com/v1"
	awaitBody(t, b.direct, path, `"items":[null]`)
	awaitBody(t, b.through, "/openapi/v3", path)
	awaitBody(t, b.through, "/openapi/v2", reports.DefinitionName())

	// Upstream answers with the backend's JSON. The front's log is checked for a panic as it closes.
	for range 2 {
		reply, err := harness.Get(t.Context(), b.through, path, "Accept", "application/com.github.proto-openapi.spec.v3@v1.0+protobuf")
		harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))
		if !strings.Contains(string(reply.Body), backend.Description) {
			t.Errorf("got %.300q", reply.Body)
		}
	}
}

// The API server holds a read lock while it waits for a backend. Once a writer waits too, so does every reader.
func (b *bed) testStalledV3(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()
	crd := crdgen.Simple("healthy.example.com", "Widget")
	const healthy, hanging = "/openapi/v3/apis/healthy.example.com/v1", "/openapi/v3/apis/hanging.example.com/v1"
	harness.Must(t, b.cluster.InstallCRDs(ctx, crd))
	awaitBody(t, b.direct, healthy, "Widget")
	reports := backend.New(t, b.cluster, backend.Options{Group: "hanging.example.com", SchemaFault: backend.HangingDocument})
	defer reports.Stop()
	harness.Must(t, reports.Register(ctx))
	awaitBody(t, b.direct, "/openapi/v3", hanging)
	awaitBody(t, b.through, "/openapi/v2", "com.example.healthy.v1.Widget")

	background.Go(func() { _, _ = harness.Get(ctx, b.direct, hanging) })
	var direct chan struct{}
	harness.Eventually(t, "the CRD's document to stall directly", func() error {
		answered := make(chan struct{})
		background.Go(func() {
			defer close(answered)
			_, _ = harness.Get(ctx, b.direct, healthy)
		})
		select {
		case <-answered:
			return errors.New("it was answered")
		case <-time.After(2 * time.Second):
			direct = answered
			return nil
		}
	})

	started := time.Now()
	for path, text := range map[string]string{"/openapi/v3": healthy, healthy: "com.example.healthy.v1.Widget"} {
		reply, err := harness.Get(ctx, b.through, path)
		if harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK))); !strings.Contains(string(reply.Body), text) {
			t.Errorf("%s lacks %s", path, text)
		}
	}
	output, err := harness.Kubectl(ctx, b.through, "explain", "widgets.spec")
	if err != nil || !strings.Contains(output.Stdout, "size") {
		t.Errorf("kubectl explain gave %q, %v", output.Stdout, err)
	}
	select {
	case <-direct:
		t.Errorf("the front answered after %s, when the stall was over", time.Since(started))
	default:
		t.Logf("the front answered in %s", time.Since(started).Round(time.Millisecond))
	}
}
