package build

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/kube-openapi/pkg/handler3"

	"breakwater.dev/breakwater/openapi"
	"breakwater.dev/breakwater/test/crdgen"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func v3(definitions string) openapi.V3Source {
	return openapi.V3Source{Path: "apis/g/v1", JSON: fmt.Appendf(nil,
		`{"openapi":"3.0.0","info":{"title":"Test","version":"1"},"paths":{},"components":{"schemas":{%s}}}`, definitions)}
}

func builds(registry *prometheus.Registry) (count uint64) {
	for _, family := range must(registry.Gather()) {
		if family.GetName() == "breakwater_fragment_build_seconds" {
			for _, series := range family.Metric {
				count += series.Histogram.GetSampleCount()
			}
		}
	}
	return count
}

func TestEqualClustersAreBuiltAndHeldOnce(t *testing.T) {
	type cluster struct {
		builder  *Builder
		fragment *Fragment
		document *Document
	}
	pool := NewPool()
	// start counts the builds, and the steps that edit or compress.
	start := func(ca string) (c cluster, work [2]uint64) {
		registry := prometheus.NewRegistry()
		c.builder = pool.NewBuilder(registry)
		var steps atomic.Uint64
		c.builder.assembler.Schedule = func(_ int64, step func() error) error { steps.Add(1); return step() }
		crd := crdgen.Simple("example.com", "Widget")
		crd.ResourceVersion = ca
		crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Webhook: &apiextensionsv1.WebhookConversion{
			ClientConfig: &apiextensionsv1.WebhookClientConfig{CABundle: []byte(ca)},
		}}
		c.fragment, c.document = must(c.builder.CRD(t.Context(), crd, "v1")), must(c.builder.V3(t.Context(), v3(`"io.k8s.apimachinery.pkg.apis.meta.v1.Status":{}`)))
		must(must(c.builder.Assemble("v1.0.0", []*openapi.Fragment{c.fragment.Fragment, c.document.Fragment})).Protobuf.Get(t.Context()))
		return c, [2]uint64{builds(registry), steps.Load()}
	}
	first, alone := start("one")
	runtime.GC()
	second, beside := start("two")
	if alone[0] != 2 || alone[1] == 0 || beside != [2]uint64{} || second.fragment != first.fragment || second.document != first.document {
		t.Errorf("the first cluster did the work %v, and an equal one %v", alone, beside)
	}
	runtime.KeepAlive(first)
	runtime.GC()
	if _, later := start("three"); later != alone {
		t.Errorf("after the last cluster's end, a new one did the work %v of %v", later, alone)
	}
}

func TestTheKeyCoversAllThatShapesAFragment(t *testing.T) {
	b := NewPool().NewBuilder(nil)
	for _, crd := range crdgen.Features() {
		for _, version := range crd.Spec.Versions {
			got, want := must(b.CRD(t.Context(), crd, version.Name)), must(openapi.FromCRD(crd, version.Name))
			if !bytes.Equal(must(got.MarshalBinary()), must(want.MarshalBinary())) {
				t.Errorf("%s %s differs from the build of the whole CRD", crd.Name, version.Name)
			}
		}
	}
}

func TestRestoredValuesSpareABuildOnlyIfTheyAreCurrent(t *testing.T) {
	source, crd := v3(`"A":{}`), crdgen.Simple("example.com", "Widget")
	earlier := NewPool().NewBuilder(nil)
	d, f := must(earlier.V3(t.Context(), source)), must(earlier.CRD(t.Context(), crd, "v1"))
	for want, restore := range map[uint64]func(*Builder) (*Document, *Fragment){
		0: func(b *Builder) (*Document, *Fragment) {
			return b.RestoreDocument(source.Path, false, d.Hash, d.Title, d.Chunk, d.Fragment), b.RestoreFragment(f.Key, f.Fragment)
		},
		2: func(b *Builder) (*Document, *Fragment) {
			return b.RestoreDocument(source.Path, false, d.Hash, d.Title, d.Chunk, nil), b.RestoreFragment([32]byte{}, f.Fragment)
		},
	} {
		registry := prometheus.NewRegistry()
		b := NewPool().NewBuilder(registry)
		document, fragment := restore(b)
		sameDocument, sameFragment := must(b.V3(t.Context(), source)) == document, must(b.CRD(t.Context(), crd, "v1")) == fragment
		if sameDocument != (want == 0) || sameFragment != (want == 0) || builds(registry) != want {
			t.Errorf("got %d builds, want %d; the document is the restored one: %t, and the fragment: %t", builds(registry), want, sameDocument, sameFragment)
		}
	}
}

func TestBuildsAreBoundedByMemoryAndHugeOnesHoldUpNoOthers(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(32))
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		for _, c := range []struct{ cost, want int64 }{{400 << 20, 1}, {mediumBudget / 3, 3}, {smallBudget / 8, 8}} {
			var running atomic.Int64
			for range 32 {
				go func() {
					_, _ = run(ctx, pool.laneFor(c.cost), c.cost, func() (int, error) { running.Add(1); <-ctx.Done(); return 0, nil })
				}()
			}
			if synctest.Wait(); running.Load() != c.want {
				t.Errorf("%d builds of %d bytes run at once, want %d", running.Load(), c.cost, c.want)
			}
		}
	})
}

func TestARequestLeavesTheQueueForCompressionAtItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool()
		b := pool.NewBuilder(nil)
		v2 := must(b.Assemble("v1.0.0", []*openapi.Fragment{must(b.V3(t.Context(), v3(`"A":{}`))).Fragment}))
		// Other clusters fill the queue for a minute.
		pool.assembly.free.TryAcquire(assemblyBudget)
		time.AfterFunc(time.Minute, func() { pool.assembly.free.Release(assemblyBudget) })
		forms := []*Form{v2.JSON, v2.Protobuf, v2.Lean}
		for _, form := range forms {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			started := time.Now()
			if _, err := form.Get(ctx); !errors.Is(err, context.DeadlineExceeded) || time.Since(started) != time.Second {
				t.Errorf("after %s it got: %v", time.Since(started), err)
			}
			cancel()
		}
		for _, form := range forms {
			if must(form.Get(t.Context())).Size() == 0 {
				t.Error("the next request got an empty document")
			}
		}
	})
}

func TestARefusedSchemaKeepsItsV3Document(t *testing.T) {
	b := NewPool().NewBuilder(nil)
	var definitions []string
	for i := range 500 {
		definitions = append(definitions, fmt.Sprintf(`"D%d":{"type":"array","items":{},"x-kubernetes-list-type":"bag"}`, i))
	}
	d := must(b.V3(t.Context(), v3(strings.Join(definitions, ","))))
	if d.Fragment != nil || d.Refusal == nil || len(d.Refusal.Error()) > longestError+len("...") {
		t.Errorf("got the refusal %.100v", d.Refusal)
	}
	if _, err := b.V3(t.Context(), v3(`"A":1`)); err == nil {
		t.Error("a document that clients cannot read was accepted")
	}
}

func TestV3ProtobufIsTheAPIServers(t *testing.T) {
	source := v3(`"A":{"type":"object","default":{},"x-kubernetes-group-version-kind":[{"kind":"A"}]}`)
	d := must(NewPool().NewBuilder(nil).Verbatim(t.Context(), source.JSON))
	if got := must(io.ReadAll(must(d.Protobuf.Get(t.Context())).Reader())); !bytes.Equal(got, must(handler3.ToV3ProtoBinary(source.JSON))) || !d.Kinds["A"] {
		t.Errorf("got %q, with the kinds %v", got, d.Kinds)
	}
}

const nullItems = `"A":{"type":"array","items":[null]}`

func TestAPanicInAConversionIsAnError(t *testing.T) {
	d := must(NewPool().NewBuilder(nil).V3(t.Context(), v3(nullItems)))
	for range 2 {
		if _, err := d.Protobuf.Get(t.Context()); err == nil || !strings.Contains(err.Error(), "the schema parser failed") {
			t.Errorf("got: %v", err)
		}
	}
}

func TestTitleOf(t *testing.T) {
	for body, want := range map[string]string{
		`{"openapi":"3.0.0","x":{"title":"no"},"info":{"version":"1","title":"yes"},"cut short`: "yes",
		`{"info":{"title":1}}`: "", `{"info":[]}`: "", `[]`: "", ``: "",
	} {
		if got := TitleOf([]byte(body)); got != want {
			t.Errorf("%s: got %q", body, got)
		}
	}
}

// FuzzDocument takes a backend's document through every parse and conversion.
func FuzzDocument(f *testing.F) {
	for _, definitions := range []string{
		nullItems, `"A":null`, `"A":{"additionalProperties":null,"allOf":[null],"enum":[null],"default":null}`,
		`"A":{"properties":{"b":{"properties":{"c":{"$ref":"#/components/schemas/A"}},"x-kubernetes-map-type":"atomic"}}}`,
	} {
		f.Add(v3(definitions).JSON)
	}
	f.Add([]byte(`{"openapi":"3.0.0","paths":{"/apis/g/v1/a":{"patch":{"parameters":[null,{"name":"dryRun","in":"query"}],"responses":{"200":null}}}}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		b := NewPool().NewBuilder(nil)
		_, _ = b.Verbatim(t.Context(), body)
		d, err := b.V3(t.Context(), openapi.V3Source{Path: "apis/g/v1", JSON: body})
		if err != nil {
			return
		}
		if form, err := d.Protobuf.Get(t.Context()); (form == nil) == (err == nil) || (d.Fragment == nil) == (d.Refusal == nil) {
			t.Fatalf("got both or neither of a result and an error: %v; %v", err, d.Refusal)
		}
		if d.Fragment != nil {
			v2 := must(b.Assemble("v1.0.0", []*openapi.Fragment{d.Fragment}))
			must(v2.Protobuf.Get(t.Context()))
			must(v2.Lean.Get(t.Context()))
		}
	})
}
