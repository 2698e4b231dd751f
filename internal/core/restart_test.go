package core

import (
	"bytes"
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/source"
)

func TestAtAStartADeadAPIsKindsAreWaitedFor(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		saved, err := b.core.Snapshot(b.core.Revision(), "")
		if err == nil {
			_, err = b.core.EncodeSnapshot(saved)
		}
		b.api.with(func() {
			b.api.groups["reports.example.com"] = fakeGroup{kind: "Report", origin: source.Aggregated, stale: true}
			// Only the catalog reads this path.
			b.api.fault = func(ctx context.Context, path string) error {
				if path == "/api" {
					delay.Sleep(ctx, 5*time.Second)
				}
				return nil
			}
		})
		b.Cleanup(b.start(build.NewPool(), func(c *Core) {
			if err != nil || c.Restore(saved) != nil {
				b.Fatalf("there is no snapshot to restore: %v", err)
			}
		}))
		b.expectIn(b.get("/apis"), `"Report"`)
	})
}

// rewriting replaces a text in v3 documents once it is turned on.
type rewriting struct {
	*fakeAPI
	path, old, new string
	on             atomic.Bool
	count          atomic.Int64
}

func (r *rewriting) Fetch(ctx context.Context, request cluster.Request) (cluster.Response, error) {
	if request.Path != r.path || !r.on.Load() {
		return r.fakeAPI.Fetch(ctx, request)
	}
	r.count.Add(1)
	request.Known = nil
	response, err := r.fakeAPI.Fetch(ctx, request)
	response.Body = bytes.ReplaceAll(response.Body, []byte(r.old), []byte(r.new))
	return response, err
}

func TestAV3DocumentOutlastsARestartedAPIServersIncompleteOne(t *testing.T) {
	inBubble(t, func(b *bed) {
		api := &rewriting{fakeAPI: b.api, path: v3Root + "/apis/example.com/v1", old: "Widget", new: "Other"}
		b.ready(func(c *Core) { c.config.API = api })
		before := b.get(api.path)
		api.on.Store(true)
		if after := b.get(api.path); after != before || api.count.Load() == 0 {
			b.Errorf("after %d fetches it serves %s", api.count.Load(), after)
		}
	})
}

func TestADeletedCRDsDocumentDoesNotReplaceItsBackends(t *testing.T) {
	inBubble(t, func(b *bed) {
		api := &rewriting{fakeAPI: b.api, path: v3Root + "/apis/reports.example.com/v1", old: "backend", new: build.CRDTitle}
		b.ready(func(c *Core) { c.config.API = api })
		api.on.Store(true)
		// A new hash in the index has the document fetched again.
		b.api.with(func() { b.api.groups["reports.example.com"] = fakeGroup{kind: "Summary", origin: source.Aggregated} })
		time.Sleep(time.Minute)
		if body := b.get(api.path); !strings.Contains(body, `"title":"backend"`) || api.count.Load() == 0 {
			b.Errorf("after %d fetches it serves %s", api.count.Load(), body)
		}
	})
}
