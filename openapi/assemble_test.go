package openapi

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/test/crdgen"
)

func TestAnExtensionNeverReplacesABuiltInType(t *testing.T) {
	builtIn := must(FromV3(V3Source{Path: "z", BuiltIn: true, JSON: v3(`"Pod":{"type":"object",` + claims("Pod") + `},"Options":{` + claims("One") + `}`)}))
	intruder := extension("apis/a/v1", `"Pod":{"type":"string",`+claims("Pod")+`},"Options":{`+claims("Two")+`},"User":{"$ref":"#/components/schemas/Pod"}`)
	v2 := must(new(Assembler).Assemble("v1.0.0", []*Fragment{intruder, builtIn}))
	definitions := parse(t, v2).Definitions

	sameJSON(t, definitions["Pod"], `{"type":"object",`+claims("Pod")+`}`)
	sameJSON(t, definitions["Pod_v2"], `{"type":"string"}`)
	sameJSON(t, definitions["User"], `{"$ref":"#/definitions/Pod_v2"}`)
	if options := definitions["Options"]; len(kindsOf(&options)) != 2 {
		t.Errorf("equal definitions did not unite their kinds: %v", kindsOf(&options))
	}
	if len(v2.Conflicts) != 1 || len(v2.Conflicts[intruder]) != 1 {
		t.Errorf("got the conflicts %q", v2.Conflicts[intruder])
	}
}

func TestAKindStaysWithTheSourceThatServesIt(t *testing.T) {
	neighbour := extension("apis/a/v1", `"OldCopy":{"type":"string",`+claims("Widget")+`}`)
	owner := extension("apis/g/v1", `"Widget":{"type":"object",`+claims("Widget")+`}`)
	v2 := must(new(Assembler).Assemble("v1.0.0", []*Fragment{neighbour, owner}))
	sameJSON(t, parse(t, v2).Definitions["Widget"], `{"type":"object",`+claims("Widget")+`}`)
	if len(v2.Conflicts) != 1 || len(v2.Conflicts[neighbour]) != 1 {
		t.Errorf("the wrong source is blamed: %v", v2.Conflicts)
	}

	// A copy that reads the same is no fault, whatever it refers to.
	widget := `"Widget":{"items":{"$ref":"#/components/schemas/Spec"},` + claims("Widget") + `},`
	for copied, want := range map[string]string{"object": "Widget", "string": "Widget_v2"} {
		neighbour, owner = extension("apis/a/v1", widget+`"Spec":{"type":"`+copied+`"}`), extension("apis/g/v1", widget+`"Spec":{"type":"object"}`)
		v2 = must(new(Assembler).Assemble("v1.0.0", []*Fragment{neighbour, owner}))
		if definition := parse(t, v2).Definitions[want]; len(kindsOf(&definition)) != 1 || len(v2.Conflicts) != 0 {
			t.Errorf("%s has the kinds %v, and the conflicts are %v", want, kindsOf(&definition), v2.Conflicts)
		}
	}
}

func TestEqualTextWithDifferentReferentsIsKeptApart(t *testing.T) {
	const users = `"Same":{},"Widget":{"items":{"$ref":"#/components/schemas/Spec"}},"Spec":{"items":{"$ref":"#/components/schemas/Leaf"}},`
	definitions := assemble(t, extension("apis/a/v1", users+`"Leaf":{"type":"string"}`),
		extension("apis/b/v1", users+`"Leaf":{"type":"integer"}`), extension("apis/b/v2", users+`"Leaf":{"type":"integer"}`)).Definitions
	sameJSON(t, definitions["Widget_v2"], `{"items":{"$ref":"#/definitions/Spec_v2"}}`)
	sameJSON(t, definitions["Spec_v2"], `{"items":{"$ref":"#/definitions/Leaf_v2"}}`)
	for _, name := range []string{"Same_v2", "Widget_v3"} {
		if _, copied := definitions[name]; copied {
			t.Errorf("%s was not merged with its equal", name)
		}
	}
}

func TestSharedTypesComeFromTheCluster(t *testing.T) {
	const meta = "io.k8s.apimachinery.pkg.apis.meta.v1."
	builtIn := must(FromV3(V3Source{Path: "api/v1", BuiltIn: true, JSON: v3(`"` + meta + `ObjectMeta":{"description":"the cluster's"}`)}))
	definitions := assemble(t, builtIn, must(FromCRD(crdgen.Simple("example.com", "Widget"), "v1"))).Definitions
	sameJSON(t, definitions[meta+"ObjectMeta"], `{"description":"the cluster's"}`)
	if _, found := definitions[meta+"OwnerReference"]; found {
		t.Error("a type that only the compiled-in ObjectMeta needs is in the document")
	}
}

func TestOneChangeCompressesLittle(t *testing.T) {
	var fragments []*Fragment
	for i := range 60 {
		fragments = append(fragments, extension(fmt.Sprintf("apis/g%d/v1", i), fmt.Sprintf(`"D%d":{"description":%q}`, i, strings.Repeat("text ", 20000))))
	}
	var assembler Assembler
	must(must(assembler.Assemble("v1.0.0", fragments[1:])).Protobuf())
	before := assembler.chunks[protobufForm]
	must(must(assembler.Assemble("v1.0.0", fragments)).Protobuf())
	fresh := 0
	for key := range assembler.chunks[protobufForm] {
		if _, reused := before[key]; !reused {
			fresh++
		}
	}
	// The fragment's run, which it may cut in two.
	if fresh == 0 || fresh > 2 || len(before) < 10 {
		t.Errorf("%d of %d chunks are new", fresh, len(assembler.chunks[protobufForm]))
	}
}

func TestRestartsKeepNoOldChunks(t *testing.T) {
	var stored []byte
	for restart := range 5 {
		var restarted, fresh Assembler
		if stored != nil {
			if err := restarted.UnmarshalBinary(stored); err != nil {
				t.Fatal(err)
			}
		}
		changed := []*Fragment{extension("apis/g/v1", fmt.Sprintf(`"D%d":{}`, restart))}
		must(must(restarted.Assemble("v1.0.0", changed)).Protobuf())
		must(must(fresh.Assemble("v1.0.0", changed)).Protobuf())
		if stored = must(restarted.MarshalBinary()); len(stored) != len(must(fresh.MarshalBinary())) {
			t.Fatalf("restart %d stores more than a first start would", restart)
		}
	}
}

// Few names and kinds, so that sources collide often.
func faultySchema(depth int) *rapid.Generator[string] {
	return rapid.Custom(func(t *rapid.T) string {
		members := []string{
			`"type":` + rapid.SampledFrom([]string{`"object"`, `"array"`, `"string"`, `"null"`, `["string","array"]`}).Draw(t, "type"),
			`"$ref":"#/components/schemas/` + rapid.SampledFrom([]string{"A", "B", "A_v2", "a~1b", "gone"}).Draw(t, "target") + `"`,
			`"default":1`, `"nullable":true`, `"unknown":{}`, `"description":"\"$ref\":\"#/definitions/B\""`,
		}
		if depth > 0 {
			child := faultySchema(depth - 1)
			for _, format := range []string{`"items":%s`, `"properties":{"p":%s}`, `"additionalProperties":%s`, `"allOf":[%s]`, `"oneOf":[%s]`, `"not":%s`} {
				if rapid.IntRange(0, 2).Draw(t, "nested") == 0 {
					members = append(members, fmt.Sprintf(format, child.Draw(t, "child")))
				}
			}
		}
		members = append(members, claims(rapid.SampledFrom([]string{"A", "B", "C"}).Draw(t, "kind")))
		return "{" + strings.Join(slices.DeleteFunc(members, func(string) bool { return rapid.Bool().Draw(t, "omit") }), ",") + "}"
	})
}

func faultySources() *rapid.Generator[[]*Fragment] {
	return rapid.Custom(func(t *rapid.T) (fragments []*Fragment) {
		for i := range rapid.IntRange(1, 4).Draw(t, "sources") {
			var definitions []string
			for _, name := range rapid.SliceOfDistinct(rapid.SampledFrom([]string{"A", "B", "A_v2", "a/b", "a.b"}), rapid.ID).Draw(t, "names") {
				definitions = append(definitions, fmt.Sprintf("%q:%s", name, faultySchema(2).Draw(t, "schema")))
			}
			source := V3Source{Path: fmt.Sprintf("apis/g%d/v1", i), BuiltIn: rapid.Bool().Draw(t, "built in"), JSON: v3(strings.Join(definitions, ","))}
			fragment, err := FromV3(source)
			if err != nil {
				panic(fmt.Sprintf("the repair left %s unparseable: %v", source.JSON, err))
			}
			fragments = append(fragments, fragment)
		}
		return fragments
	})
}

func TestPromise4FaultySourcesAssembleIntoAParseableDocument(t *testing.T) {
	var seasoned Assembler
	for seed := range 40 {
		fragments := faultySources().Example(seed)
		v2 := must(new(Assembler).Assemble("v1.0.0", fragments))
		claimed := map[string]bool{}
		for _, definition := range parse(t, v2).Definitions {
			for _, kind := range kindsOf(&definition) {
				claimed[kind.String()] = true
			}
		}

		var restored []*Fragment
		for _, fragment := range slices.Backward(fragments) {
			for _, definition := range fragment.data.Sections[definitionSection].Entries {
				for _, kind := range definition.Kinds {
					if !claimed[kind.String()] {
						t.Fatalf("seed %d: the kind %s is lost", seed, kind)
					}
				}
			}
			copied := &Fragment{}
			if err := copied.UnmarshalBinary(must(fragment.MarshalBinary())); err != nil {
				t.Fatal(err)
			}
			restored = append(restored, copied)
		}
		again := must(seasoned.Assemble("v1.0.0", restored))
		if !bytes.Equal(content(must(again.JSON())), content(must(v2.JSON()))) || must(again.Protobuf()).Tag() != must(v2.Protobuf()).Tag() {
			t.Fatalf("seed %d: the document depends on the order of fragments, on storing them or on earlier calls", seed)
		}
	}
}

// Linking every fragment is the reference for an assembler that links only some, and remembers the outcome.
func TestLinkingOnlyContestedFragmentsGivesTheSameDocument(t *testing.T) {
	pool := []*Fragment{
		extension("apis/numbered/v1", `"B_v2":{"type":"boolean"}`), extension("apis/kind/v1", `"Own":{`+claims("A")+`}`),
		extension("apis/meta/v1", `"io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta":{}`), extension("apis/alone/v1", `"Alone":{}`),
		must(FromCRD(crdgen.Simple("example.com", "Widget"), "v1")),
	}
	for seed := range 4 {
		pool = append(pool, faultySources().Example(seed)...)
	}
	var seasoned Assembler
	random, skipped := rand.New(rand.NewPCG(1, 2)), 0
	for step := range 200 {
		fragments := slices.DeleteFunc(slices.Clone(pool), func(*Fragment) bool { return random.IntN(3) > 0 })
		got := must(seasoned.Assemble("v1.0.0", fragments))
		skipped += len(fragments) - len(seasoned.linked.inputs)

		var reference Assembler
		reference.roster.update(fragments, must(crdCommon()).fragment)
		for _, m := range reference.roster.ordered {
			if (m.contested > 0) != (seasoned.roster.byFragment[m.fragment].contested > 0) {
				t.Fatalf("step %d: whether %s is linked depends on earlier calls", step, m.fragment.data.Name)
			}
			m.contested++
		}
		want := must(reference.Assemble("v1.0.0", fragments))
		if must(got.JSON()).Tag() != must(want.JSON()).Tag() || must(got.Lean()).Tag() != must(want.Lean()).Tag() || !maps.EqualFunc(got.Conflicts, want.Conflicts, slices.Equal) {
			t.Fatalf("step %d: got\n%s\nwant\n%s", step, content(must(got.JSON())), content(must(want.JSON())))
		}
	}
	if must(seasoned.Assemble("v1.0.0", nil)); skipped == 0 || len(seasoned.roster.byID) != 1 {
		t.Errorf("%d fragments went unlinked, and an empty document leaves %d members", skipped, len(seasoned.roster.byID))
	}
}

// BenchmarkOneChange adds and removes one CRD. Building its fragment is not counted.
func BenchmarkOneChange(b *testing.B) {
	var fragments []*Fragment
	for _, crd := range crdgen.Providers(1, 2000) {
		fragments = append(fragments, must(FromCRD(crd, crd.Spec.Versions[0].Name)))
	}
	for _, size := range []int{200, 2000} {
		for name, form := range map[string]func(*V2) (*cache.Document, error){"full": (*V2).Protobuf, "lean": (*V2).Lean} {
			b.Run(fmt.Sprint(name, size), func(b *testing.B) {
				var assembler Assembler
				must(form(must(assembler.Assemble("v1.0.0", fragments[:size]))))
				for i := 0; b.Loop(); i++ {
					must(form(must(assembler.Assemble("v1.0.0", slices.Delete(slices.Clone(fragments[:size]), i%size, i%size+1)))))
				}
			})
		}
	}
}

func BenchmarkFromCRD(b *testing.B) {
	crds := crdgen.Providers(1, 20)
	for b.Loop() {
		for _, crd := range crds {
			must(FromCRD(crd, crd.Spec.Versions[0].Name))
		}
	}
}
