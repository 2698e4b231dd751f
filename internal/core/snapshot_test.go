package core

import (
	"strings"
	"testing"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/source"
)

// The file is frozen: commit b5d0ff6 wrote it for [newFakeAPI]. It is the first format in which a CRD has Keys.
func TestASnapshotWithKeysOpensWhole(t *testing.T) {
	inBubble(t, func(b *bed) {
		must := func(err error) {
			if b.Helper(); err != nil {
				b.Fatal(err)
			}
		}
		file, err := cache.LoadSnapshot("testdata/b5d0ff6/snapshot")
		must(err)
		saved, err := DecodeSnapshot(file.Data)
		must(err)
		stored := saved.Schema
		if saved.Server != "https://upstream" || len(stored.CRDs) != 1 || len(stored.Groups) != 3 || len(saved.Resources) != 4 || len(stored.Chunks) == 0 {
			b.Fatalf("it holds %+v", saved)
		}

		// The key is the one that this release gives the same CRD, so another cluster need not build it.
		pool := build.NewPool()
		b.api.groups["reports.example.com"] = fakeGroup{origin: source.Aggregated, stale: true}
		b.Cleanup(b.start(pool, func(c *Core) { must(c.Restore(saved)) }))
		other := pool.NewBuilder(nil)
		fragment, err := other.CRD(b.Context(), crdOf("example.com", "Widget"), "v1")
		must(err)
		if fragment.Key != stored.CRDs[0].Keys["v1"] || fragment.Fragment != stored.CRDs[0].Fragments["v1"] {
			b.Errorf("the CRD was built again, under the key %x", fragment.Key)
		}

		b.expectIn(b.get("/openapi/v2"), "fetched.Secret", "fetched.Deployment", "fetched.Report", `"com.example.v1.Widget":`)
		b.expectIn(b.get("/apis"), `"resource":"reports"`)
		b.expectIn(b.get(v3Root+"/apis/reports.example.com/v1"), "fetched.Report")
		if fetches := b.api.count(v3Root + "/"); fetches > 0 {
			b.Errorf("%d documents were fetched again", fetches)
		}
	})
}

func TestAHugeSourceIsLeftOutOfTheSnapshot(t *testing.T) {
	builder := build.NewPool().NewBuilder(nil)
	groups := map[string]*groupSource{}
	for path, size := range map[string]int{"apis/small/v1": 1, "apis/huge/v1": maxStoredGroup + 1} {
		groups[path] = &groupSource{document: builder.RestoreDocument(path, false, "", "", cache.Compress([]byte(strings.Repeat(" ", size))), nil)}
	}
	if stored := exportGroups(groups); len(stored) != 1 || stored[0].Path != "apis/small/v1" {
		t.Errorf("it holds %d sources", len(stored))
	}
}
