package core

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/source"
)

const protobufV2 = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"

// The dead backend's schema exists only in the released snapshot, which has no lean form.
func TestTheLeanSchemaIsMadeFromAReleasedSnapshot(t *testing.T) {
	inBubble(t, func(b *bed) {
		must := func(err error) {
			if b.Helper(); err != nil {
				b.Fatal(err)
			}
		}
		file, err := cache.LoadSnapshot("testdata/0bd2471/snapshot")
		must(err)
		saved, err := DecodeSnapshot(file.Data)
		must(err)
		b.api.groups["reports.example.com"] = fakeGroup{origin: source.Aggregated, stale: true}
		b.ready(func(c *Core) {
			c.config.LeanSchemaFor = []string{"", "argocd"}
			must(c.Restore(saved))
		})
		for agent, lean := range map[string]bool{"argocd-application-controller/v0.0.0": true, "kubectl/v1.34.3": false} {
			r := sender{agent: agent}.request(b.Context(), "/openapi/v2")
			r.Header.Set("Accept", protobufV2)
			answer, err := v2Store{b.core}.Route(r)(b.Context())
			must(err)
			body, err := io.ReadAll(answer.Document.Reader())
			must(err)
			b.expectIn(string(body), "com.example.v1.Widget", "kind: Report")
			if strings.Contains(string(body), "A remembered kind.") == lean {
				b.Errorf("%s got the wrong form", agent)
			}
		}
	})
}

func TestWhoWaitsForTheFirstSchemaOfARemoteCluster(t *testing.T) {
	const buildTime, clientsLimit = 10 * time.Second, 16 * time.Second
	for _, test := range []struct {
		agent     string
		buildTime time.Duration
		waits     time.Duration
		forwarded bool
	}{
		{"kubectl/v1.34.3", buildTime, remoteFirstWait, true},
		{"argocd-application-controller/v0.0.0", buildTime, buildTime, false},
		{"argocd-application-controller/v0.0.0", 2 * clientsLimit, clientsLimit, true},
	} {
		inBubble(t, func(b *bed) {
			built := time.After(test.buildTime)
			b.api.fault = func(ctx context.Context, path string) error {
				if strings.HasPrefix(path, "/openapi/v3/apis/apps/v1") {
					select {
					case <-built:
					case <-ctx.Done():
					}
				}
				return ctx.Err()
			}
			b.Cleanup(b.start(build.NewPool(), func(c *Core) { c.config.PollAPIs, c.config.LeanSchemaFor = time.Second, []string{"argocd"} }))
			ctx, cancel := context.WithTimeout(b.Context(), clientsLimit)
			defer cancel()
			r := sender{agent: test.agent}.request(ctx, "/openapi/v2")
			r.Header.Set("Accept", protobufV2)
			var err error
			waited := took(func() { _, err = v2Store{b.core}.Route(r)(ctx) })
			if waited.Round(time.Second) != test.waits || (err != nil) != test.forwarded {
				b.Errorf("%+v: it waited %s, and got %v", test, waited, err)
			}
		})
	}
}
