package core

import (
	"io"
	"strings"
	"testing"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/source"
)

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
			r.Header.Set("Accept", v2Protobuf)
			answer, err := b.core.routeV2(r)(b.Context())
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
