package lean

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	gnostic "github.com/google/gnostic-models/openapiv2"
	gocmp "github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/handler3"
	models "k8s.io/kube-openapi/pkg/util/proto"
	smd "sigs.k8s.io/structured-merge-diff/v6/schema"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/openapi"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

var (
	folders = flag.String("crds", "", "comma-separated folders of CRDs to compare, beside the generated ones")
	trials  = flag.Int("trials", 6, "how many generated objects to try for each kind")
)

// A backend may publish what no CRD can, such as known fields beside unknown ones.
const backendSchemas = `{"openapi":"3.0.0","components":{"schemas":{"Odd":{"type":"object",
"x-kubernetes-group-version-kind":[{"group":"odd.example.com","version":"v1","kind":"Odd"}],"properties":{
"open":{"type":"object","x-kubernetes-preserve-unknown-fields":true,"properties":{"inner":{"type":"object","properties":{"a":{"type":"string"}}}}},
"closed":{"type":"object","properties":{"a":{"type":"string"}}},
"choice":{"type":"object","x-kubernetes-patch-strategy":"retainKeys","properties":{"a":{"type":"string"},"b":{"type":"string"}}},
"whole":{"type":"object","x-kubernetes-map-type":"atomic","properties":{"a":{"type":"string"},"b":{"type":"string"}}},
"names":{"type":"array","items":{"type":"string"},"x-kubernetes-patch-strategy":"merge"},
"untyped":{"type":"object","additionalProperties":{"additionalProperties":{"type":"string"}}},
"parts":{"type":"array","x-kubernetes-list-type":"atomic","x-kubernetes-patch-strategy":"merge","x-kubernetes-patch-merge-key":"name",
  "items":{"type":"object","properties":{"name":{"type":"string"},"tags":{"type":"array","items":{"type":"string"},"x-kubernetes-patch-strategy":"merge"}}}}}}}}}`

// assemble joins the API server's built-in APIs with CRDs. Those are not installed, so that a thousand cost only seconds.
func assemble(t *testing.T, cluster *harness.Cluster) *openapi.V2 {
	get := func(path string) []byte {
		reply, err := harness.Get(t.Context(), cluster.Config(cluster.Admin), path)
		harness.Must(t, cmp.Or(err, reply.Expect(200)))
		return reply.Body
	}
	var fragments []*openapi.Fragment
	add := func(fragment *openapi.Fragment, err error) {
		harness.Must(t, err)
		fragments = append(fragments, fragment)
	}
	var index handler3.OpenAPIV3Discovery
	harness.Must(t, json.Unmarshal(get("/openapi/v3"), &index))
	for path := range index.Paths {
		add(openapi.FromV3(openapi.V3Source{Path: path, BuiltIn: true, JSON: get("/openapi/v3/" + path)}))
	}
	add(openapi.FromV3(openapi.V3Source{Path: "apis/odd.example.com/v1", JSON: []byte(backendSchemas)}))
	crds := append(crdgen.Features(), crdgen.Providers(1, 10)...)
	for folder := range strings.FieldsFuncSeq(*folders, func(r rune) bool { return r == ',' }) {
		found, err := harness.ReadCRDs(folder)
		harness.Must(t, err)
		crds = append(crds, found...)
	}
	for _, crd := range crds {
		for _, version := range crd.Spec.Versions {
			add(openapi.FromCRD(crd, version.Name))
		}
	}
	v2, err := new(openapi.Assembler).Assemble("v1.0.0", fragments)
	harness.Must(t, err)
	return v2
}

func decode(t *testing.T, form func() (*cache.Document, error)) *gnostic.Document {
	stored, err := form()
	harness.Must(t, err)
	body, err := io.ReadAll(stored.Reader())
	harness.Must(t, err)
	document := &gnostic.Document{}
	harness.Must(t, proto.Unmarshal(body, document))
	return document
}

func sortedKinds(c *client) []schema.GroupVersionKind {
	return slices.SortedFunc(maps.Keys(c.kinds), func(a, b schema.GroupVersionKind) int { return cmp.Compare(a.String(), b.String()) })
}

// generate returns trials for each kind whose objects are JSON objects.
func generate(full *client) (all []trial) {
	g := &generator{Rand: rand.New(rand.NewPCG(1, 2))}
	for _, kind := range sortedKinds(full) {
		model := full.kinds[kind]
		for range *trials {
			g.budget = 150
			applied, isObject := g.value(model, 0).(object)
			if !isObject {
				continue
			}
			edit := func() object { g.budget = 40; edited, _ := g.edit(model, applied).(object); return edited }
			all = append(all, trial{kind: kind, applied: applied, wanted: edit(), live: edit(), mistaken: g.spoil(applied)})
		}
	}
	return all
}

func testEquivalence(t *testing.T, cluster *harness.Cluster) {
	v2 := assemble(t, cluster)
	full, lean := load(t, decode(t, v2.Protobuf)), load(t, decode(t, v2.Lean))
	if diff := gocmp.Diff(sortedKinds(full), sortedKinds(lean)); diff != "" || len(full.kinds) < 200 {
		t.Fatalf("the full form has %d kinds (-full +lean):\n%s", len(full.kinds), diff)
	}
	all := generate(full)
	want := make([]outcome, len(all))
	for i, tr := range all {
		want[i] = full.try(tr)
	}

	t.Run("every field has the same type", func(t *testing.T) {
		compared := &comparer{models: map[[2]models.Schema]bool{}, types: map[[2]smd.Atom]bool{}}
		for kind, model := range full.kinds {
			a, b := full.parser.Type(kind), lean.parser.Type(kind)
			compared.full, compared.lean = a.Schema, b.Schema
			if err := cmp.Or(compared.model(model, lean.kinds[kind]), compared.typeRef(a.TypeRef, b.TypeRef)); err != nil {
				t.Errorf("%s: %v", kind, err)
			}
		}
		t.Logf("%d kinds, %d schemas", len(full.kinds), len(compared.models))
	})

	t.Run("the libraries give the same results", func(t *testing.T) {
		counts := map[string]int{}
		for i, tr := range all {
			got := lean.try(tr)
			if diff := gocmp.Diff(want[i], got); diff != "" {
				t.Fatalf("%s (-full +lean):\n%s\nfor %s", tr.kind, diff, encode([]object{tr.applied, tr.wanted, tr.live, tr.mistaken}))
			}
			for what, happened := range map[string]bool{
				"valid": got.Validation == nil, "invalid": got.Validation != nil,
				"refused by structured merge":   got.TypedValidation != nil,
				"an unknown field named":        strings.Contains(fmt.Sprint(got.Validation), `unknown field "unknownField"`),
				"patched":                       got.StrategicPatch != "failed",
				"patched by a list's merge key": strings.Contains(got.StrategicPatch, "$setElementOrder"),
				"merged by a list's keys":       strings.Contains(got.StructuredMerge, `"k:{`),
				"diffed":                        strings.Contains(got.ServerSideDiff, "Modified"),
				"extracted":                     len(got.Extracted) > len("failed"),
			} {
				if counts[what] += 0; happened {
					counts[what]++
				}
			}
		}
		t.Logf("%d trials: %v", len(all), counts)
		for what, count := range counts {
			if count < 100 {
				t.Errorf("only %d trials were %s", count, what)
			}
		}
	})

	t.Run("the trials notice what is lost", func(t *testing.T) {
		for _, lost := range []string{"required", "format", "x-kubernetes-patch-strategy", "x-kubernetes-list-type", "x-kubernetes-map-type"} {
			document := decode(t, v2.Lean)
			for _, definition := range document.Definitions.AdditionalProperties {
				remove(definition.Value, lost)
			}
			damaged, noticed := load(t, document), false
			for i := 0; i < len(all) && !noticed; i++ {
				noticed = !gocmp.Equal(want[i], damaged.try(all[i]))
			}
			if !noticed {
				t.Errorf("a form without %s passes", lost)
			}
		}
	})
}

func remove(s *gnostic.Schema, member string) {
	switch member {
	case "required":
		s.Required = nil
	case "format":
		s.Format = ""
	}
	s.VendorExtension = slices.DeleteFunc(s.VendorExtension, func(extension *gnostic.NamedAny) bool { return extension.Name == member })
	for _, field := range s.GetProperties().GetAdditionalProperties() {
		remove(field.Value, member)
	}
}
