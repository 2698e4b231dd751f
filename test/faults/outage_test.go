package faults

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

func TestAPIServerOutage(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	ctx := t.Context()
	harness.Must(t, b.cluster.InstallCRDs(ctx, crdgen.Simple("example.com", "Widget")))
	graceless := withFront(t, b.cluster, harness.BreakwaterOptions{Flags: []string{"--access-grace=0"}})

	type document struct{ path, accept string }
	healthy := map[document]string{}
	for _, d := range []document{
		{"/version", ""}, {"/api", ""}, {"/api/v1", ""}, {"/apis", ""}, {"/apis", harness.AcceptAggregatedDiscovery},
		{"/apis/example.com", ""}, {"/apis/example.com/v1", ""}, {"/openapi/v2", harness.AcceptV2Protobuf},
		{"/openapi/v3", ""}, {"/openapi/v3/apis/apps/v1", ""}, {"/openapi/v3/apis/example.com/v1", ""},
	} {
		healthy[d] = string(get(t, b.through, d.path, "Accept", d.accept).Body)
	}
	get(t, graceless.through, "/apis")
	// Only what has passed through could be served again.
	objects := []string{"/api/v1/namespaces", "/api/v1/namespaces/default"}
	for _, path := range objects {
		get(t, b.through, path)
	}

	servesLastGood := func(t *testing.T) {
		for d, want := range healthy {
			harness.Eventually(t, "the last good "+d.path, func() error {
				reply, err := harness.Get(ctx, b.through, d.path, "Accept", d.accept)
				harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))
				if string(reply.Body) != want {
					t.Fatalf("%s changed", d.path)
				}
				if !warns(reply, "may be stale") {
					return errors.New("it is not marked stale")
				}
				return nil
			})
		}
		harness.Must(t, probe(ctx, b.front, "/readyz"))
		if b.metric(t, "breakwater_stale_replies_total") == 0 {
			t.Error("no metric shows the stale replies")
		}
	}

	t.Run("a slow API server", func(t *testing.T) {
		b.cluster.Pause()
		defer b.cluster.Resume()
		servesLastGood(t)

		// A caller whom Breakwater does not know gets no document. It waits for the API server, until a handshake would have timed out.
		unknown := b.front.Config(harness.User{Token: "unknown"})
		brief, cancel := context.WithTimeout(ctx, 2*lateness)
		defer cancel()
		if reply, err := harness.Get(brief, unknown, "/apis"); err == nil {
			harness.Must(t, reply.Expect(http.StatusServiceUnavailable))
		}
		b.cluster.Resume()
		harness.Eventually(t, "the API server's own refusal", func() error {
			reply, err := harness.Get(ctx, unknown, "/apis")
			if reply.Status == http.StatusOK {
				t.Fatal("an unknown caller got the document")
			}
			return errors.Join(err, reply.Expect(http.StatusUnauthorized))
		})
	})

	b.cluster.Kill()
	if _, err := harness.Get(ctx, b.direct, "/apis"); err == nil {
		t.Fatal("the API server still answers")
	}
	t.Run("a dead API server", func(t *testing.T) {
		servesLastGood(t)
		harness.Must(t, refusedForNow(ctx, b.front.Config(b.cluster.Nobody), "/apis"))
	})
	t.Run("promise 1: no one gets an object", func(t *testing.T) {
		for _, path := range append(objects, "/apis/example.com/v1/widgets?watch=1", "/apis/unknown.example.com") {
			harness.Must(t, refusedForNow(ctx, b.through, path))
		}
	})
	t.Run("the grace ends", func(t *testing.T) {
		// A yes from just before the outage is good for 10 seconds.
		harness.Eventually(t, "the last yes to expire", func() error {
			reply, err := harness.Get(ctx, graceless.through, "/apis")
			return errors.Join(err, reply.Expect(http.StatusServiceUnavailable))
		})
		harness.Must(t, refusedForNow(ctx, graceless.through, "/apis"))
	})
	t.Run("a replica with a snapshot starts ready, and knows no caller", func(t *testing.T) {
		harness.Must(t, graceless.front.Restart(ctx))
		harness.Must(t, refusedForNow(ctx, graceless.through, "/openapi/v2"))
	})

	t.Run("a restart never shrinks discovery", func(t *testing.T) {
		started := make(chan error, 1)
		go func() { started <- b.cluster.Start(ctx) }()
		for waiting := true; waiting; {
			select {
			case err := <-started:
				harness.Must(t, err)
				waiting = false
			default:
			}
			for _, d := range []document{{"/apis", harness.AcceptAggregatedDiscovery}, {"/apis", ""}, {"/apis/example.com/v1", ""}, {"/openapi/v3", ""}} {
				reply, err := harness.Get(ctx, b.through, d.path, "Accept", d.accept)
				harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))
				for _, name := range []string{"example.com/v1", `"widgets"`, "apps/v1", `"deployments"`} {
					if strings.Contains(healthy[d], name) && !strings.Contains(string(reply.Body), name) {
						t.Fatalf("%s lost %s", d.path, name)
					}
				}
			}
		}
	})
	t.Run("promise 3 holds again", func(t *testing.T) {
		harness.Must(t, b.cluster.InstallCRDs(ctx, crdgen.Simple("example.com", "Gadget")))
		for _, through := range []*rest.Config{b.through, graceless.through} {
			if !strings.Contains(string(get(t, through, "/openapi/v2").Body), "com.example.v1.Gadget") {
				t.Error("the new CRD is missing")
			}
		}
	})
	t.Run("a flood of made-up requests adds no metric series", b.testFlood)
	t.Run("a server that answers late", b.testSlowLink)
}

func probe(ctx context.Context, front *harness.Breakwater, path string) error {
	reply, err := harness.Get(ctx, &rest.Config{Host: front.MetricsURL}, path)
	return errors.Join(err, reply.Expect(http.StatusOK))
}

// refusedForNow expects Breakwater's own 503. It asks once, because waiting for a refusal would forgive the answers before it.
func refusedForNow(ctx context.Context, config *rest.Config, path string) error {
	reply, err := harness.Get(ctx, config, path)
	if err := errors.Join(err, reply.Expect(http.StatusServiceUnavailable)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if body := string(reply.Body); reply.Header.Get("Retry-After") == "" || !strings.Contains(body, `"kind":"Status"`) || !strings.Contains(body, "Breakwater") {
		return fmt.Errorf("%s: got the headers %v and %s", path, reply.Header, body)
	}
	return nil
}

func (b *bed) testFlood(t *testing.T) {
	flood := func(count int) (series int) {
		for range count {
			word := "x" + strings.ToLower(rand.Text())
			stranger := rest.CopyConfig(b.through)
			stranger.BearerToken = word
			for _, c := range []struct {
				config               *rest.Config
				method, path, accept string
				want                 int
			}{
				{stranger, http.MethodGet, "/openapi/v2", "", http.StatusUnauthorized},
				{b.through, http.MethodGet, "/apis/" + word + "/v1", "", http.StatusNotFound},
				{b.through, http.MethodGet, "/openapi/v3/apis/" + word + "/v1", "", http.StatusNotFound},
				{b.through, http.MethodGet, "/apis", "application/" + word, http.StatusNotAcceptable},
				{b.through, strings.ToUpper(word), "/" + word, "", http.StatusNotFound},
			} {
				harness.Eventually(t, c.path, func() error {
					reply, err := harness.Do(t.Context(), c.config, c.method, c.path, nil, "Accept", c.accept)
					return errors.Join(err, reply.Expect(c.want))
				})
			}
		}
		metrics, err := b.front.Metrics(t.Context())
		harness.Must(t, err)
		for _, family := range metrics {
			series += len(family.GetMetric())
		}
		return series
	}
	// Real events, such as a finding, may add a series or two meanwhile.
	if before, after := flood(1), flood(40); after > before+5 {
		t.Errorf("the series grew from %d to %d", before, after)
	}
}
