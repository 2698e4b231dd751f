package core

import (
	"testing"
	"time"

	"breakwater.dev/breakwater/internal/build"
)

func TestALazySchemaIsFetchedOnlyWhenAClientAsksForIt(t *testing.T) {
	inBubble(t, func(b *bed) {
		snapshot := func() *Snapshot {
			saved, err := b.core.Snapshot(b.core.Revision(), "https://upstream")
			if err != nil {
				b.Fatal(err)
			}
			return saved
		}
		b.options.LazySchema = true
		stop := b.start(build.NewPool())
		b.expectIn(b.get("/apis"), "Widget")
		time.Sleep(time.Minute)
		if requests := b.api.count("/openapi"); requests > 0 || b.api.watcher != nil || len(snapshot().Resources) != len(b.api.groups) {
			b.Errorf("discovery alone cost %d requests for schemas, and left the snapshot %+v", requests, snapshot())
		}
		b.expectIn(b.get("/openapi/v2"), "com.example.v1.Widget")
		whole := snapshot()
		data, err := b.core.EncodeSnapshot(whole)
		if stop(); err != nil || len(data) == 0 {
			b.Fatal(err)
		}

		b.Cleanup(b.start(build.NewPool(), func(c *Core) {
			if err := c.Restore(whole); err != nil {
				b.Fatal(err)
			}
		}))
		if b.get("/apis"); snapshot().Digest() != whole.Digest() {
			b.Error("a run with no schema lost the schema of the run before it")
		}
	})
}
