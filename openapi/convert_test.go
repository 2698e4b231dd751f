package openapi

import (
	"encoding/json"
	"strings"
	"testing"

	gnostic "github.com/google/gnostic-models/openapiv2"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"breakwater.dev/breakwater/test/crdgen"
)

func TestConversionAndRepair(t *testing.T) {
	const other = `"B":{"type":"string"}`
	for name, c := range map[string]struct{ in, want, repair string }{
		"wrapped reference":      {in: `"A":{"description":"d","default":{},"allOf":[{"$ref":"#/components/schemas/B"}]},` + other, want: `{"description":"d","$ref":"#/definitions/B"}`},
		"int or string":          {in: `"A":{"format":"int-or-string","oneOf":[{"type":"integer"},{"type":"string"}]}`, want: `{"type":"string","format":"int-or-string"}`},
		"nullable":               {in: `"A":{"type":"string","nullable":true,"x-kubernetes-a":1}`, want: `{"type":"string","x-kubernetes-a":1}`},
		"text that YAML refuses": {in: `"A":{"description":"\u0085\u007f\/\ud83d\ude00"}`, want: `{"description":"\u0085\u007f/😀"}`},
		"slash and tilde":        {in: `"A":{"$ref":"#/components/schemas/x~1y~0z"},"x/y~z":{},"x.y.z":{}`, want: `{"$ref":"#/definitions/x.y.z_v2"}`, repair: "renamed"},
		"unescaped slash":        {in: `"A":{"$ref":"#/components/schemas/x/y"},"x/y":{}`, want: `{"$ref":"#/definitions/x.y"}`, repair: "renamed"},
		"oneOf":                  {in: `"A":{"type":"object","oneOf":[{"required":["a"]}]}`, want: `{"type":"object"}`, repair: "oneOf"},
		"dangling":               {in: `"A":{"description":"d","$ref":"#/components/schemas/gone"}`, want: `{"description":"d"}`, repair: "missing definition"},
		"remote reference":       {in: `"A":{"$ref":"https://example.com/#/components/schemas/B"},` + other, want: `{}`, repair: "missing definition"},
		"typed reference":        {in: `"A":{"type":"object","$ref":"#/components/schemas/B"},` + other, want: `{"$ref":"#/definitions/B"}`, repair: "beside a reference"},
		"no items":               {in: `"A":{"type":"array"}`, want: `{"type":"array","items":{}}`, repair: "open items"},
		"tuple":                  {in: `"A":{"type":"array","items":[{},{}]}`, want: `{"type":"array","items":{}}`, repair: "open items"},
		"unknown type":           {in: `"A":{"additionalProperties":{"type":"float"}}`, want: `{"additionalProperties":{}}`, repair: "unknown or ambiguous"},
		"alias loop":             {in: `"A":{"$ref":"#/components/schemas/B"},"B":{"$ref":"#/components/schemas/A"}`, want: `{}`, repair: "only to itself"},
		"kind twice":             {in: `"A":{` + claims("K") + `},"g.K":{` + claims("K") + `}`, want: `{}`, repair: "second definition"},
	} {
		t.Run(name, func(t *testing.T) {
			fragment := extension("apis/g/v1", c.in)
			sameJSON(t, assemble(t, fragment).Definitions["A"], c.want)
			if repairs := strings.Join(fragment.Repairs(), "\n"); !strings.Contains(repairs, c.repair) || (repairs == "") != (c.repair == "") {
				t.Errorf("got the repairs %q, want %q", repairs, c.repair)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	for want, document := range map[string][]byte{
		"empty":             nil,
		"cut short":         v3(`"A":{}`)[:40],
		"not OpenAPI v3":    []byte(`{"swagger":"2.0"}`),
		"nested deeper":     v3(`"A":` + strings.Repeat(`{"items":`, maxDepth) + `{}` + strings.Repeat(`}`, maxDepth)),
		"more objects":      v3(`"A":{"allOf":[{}` + strings.Repeat(`,{}`, maxObjects) + `]}`),
		"the limit is":      make([]byte, MaxSourceSize+1),
		"unknown list type": v3(`"A":{"type":"array","items":{},"x-kubernetes-list-type":"bag"}`),
		"more JSON tokens":  v3(`"A":{"required":[""` + strings.Repeat(`,""`, maxTokens) + `]}`),
		"enums and":         v3(`"A":{"enum":[0` + strings.Repeat(",0", 200_000) + `]}`),
		"names, enums":      v3(`"` + strings.Repeat("A", 1<<20) + `":{"allOf":[{}` + strings.Repeat(`,{}`, 40) + `]}`),
		"extensions expand": v3(`"A":{"x-deep":` + strings.Repeat(`{"a":`, 200) + `"` + strings.Repeat(`a\n`, 50_000) + `"` + strings.Repeat(`}`, 201)),
		"parameters expand": []byte(`{"openapi":"3.0.0","paths":{"/apis/g/v1/a":{"parameters":[{}` + strings.Repeat(`,{"$ref":"#/components/parameters/p"}`, 100) +
			`]}},"components":{"parameters":{"p":{"name":"name","in":"path","description":"` + strings.Repeat("x", MaxSourceSize/99) + `"}}}}`),
	} {
		if _, err := FromV3(V3Source{Path: "apis/g/v1", JSON: document}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got: %v", want, err)
		}
	}
}

func TestASourceCannotClaimAnotherPath(t *testing.T) {
	const get = `{"get":{"responses":{"200":{"description":"OK"}}}}`
	document := `{"openapi":"3.0.0","paths":{"/apis/g/v1/":` + get + `,"/apis/g/v1beta1/":` + get + `,"/api/v1/pods":` + get + `}}`
	paths := assemble(t, must(FromV3(V3Source{Path: "apis/g/v1", JSON: []byte(document)}))).Paths.Paths
	if _, own := paths["/apis/g/v1/"]; !own || len(paths) != 1 {
		t.Errorf("got %d paths", len(paths))
	}
}

// An account that may not list CRDs reads them from v3, and must get the same schema.
func TestACRDReadFromV3EqualsItsOwnV2(t *testing.T) {
	var fromV3, fromCRD []*Fragment
	for _, crd := range crdgen.Features() {
		version := crd.Spec.Versions[0].Name
		published := must(builder.BuildOpenAPIV3(crd, version, builder.Options{IncludeSelectableFields: true}))
		converted := must(FromV3(V3Source{Path: "apis/" + crd.Spec.Group + "/" + version, JSON: must(json.Marshal(published))}))
		if repairs := converted.Repairs(); repairs != nil {
			t.Errorf("%s needed repairs: %q", crd.Name, repairs)
		}
		fromV3, fromCRD = append(fromV3, converted), append(fromCRD, must(FromCRD(crd, version)))
	}
	got, want := assemble(t, fromV3...), assemble(t, fromCRD...)
	for name, definition := range want.Definitions {
		if strings.HasPrefix(name, "com.example.") {
			walk(new(got.Definitions[name]), func(s *spec.Schema) { s.Example, s.ExternalDocs = nil, nil }) // A server that has them in v3 has them in v2.
			indented := func(s json.Marshaler) string { return string(must(json.MarshalIndent(s, "", " "))) }
			if diff := cmp.Diff(indented(definition), indented(got.Definitions[name])); diff != "" {
				t.Errorf("%s (-from the CRD +from v3):\n%s", name, diff)
			}
		}
	}
	for path, item := range want.Paths.Paths {
		if item.Patch != nil && !cmp.Equal(item.Patch.Consumes, got.Paths.Paths[path].Patch.Consumes) {
			t.Errorf("%s takes %q", path, got.Paths.Paths[path].Patch.Consumes)
		}
	}
}

func TestProtobufFormIsWhatTheLibraryMakesOfTheJSON(t *testing.T) {
	var fragments []*Fragment
	for _, crd := range crdgen.Features() {
		fragments = append(fragments, must(FromCRD(crd, crd.Spec.Versions[0].Name)))
	}
	v2 := must(new(Assembler).Assemble("v1.0.0", fragments))
	got := &gnostic.Document{}
	if err := proto.Unmarshal(content(must(v2.Protobuf())), got); err != nil {
		t.Fatal(err)
	}
	// The library reads JSON as YAML, to which a bare U+2028 is a line break.
	escaped := strings.ReplaceAll(string(content(must(v2.JSON()))), "\u2028", `\u2028`)
	if want := must(gnostic.ParseDocument([]byte(escaped))); !proto.Equal(got, want) {
		t.Errorf("(-the library's +ours):\n%s", cmp.Diff(want, got, protocmp.Transform()))
	}
}

func TestOpenSchema(t *testing.T) {
	definitions := assemble(t, must(Open(schema.GroupVersion{Group: "a.example.com", Version: "v1"}, []string{"Report", "Odd/Kind"}))).Definitions
	for _, name := range []string{"com.example.a.v1.Report", "com.example.a.v1.Odd.Kind"} {
		if definition := definitions[name]; len(kindsOf(&definition)) != 1 || definition.Properties != nil {
			t.Errorf("%s is %+v", name, definition)
		}
	}
}

func FuzzFromV3(f *testing.F) {
	f.Add(v3(`"A":{"properties":{"b":{"allOf":[{"$ref":"#/components/schemas/x~1y"}]}},` + claims("A") + `},"x/y":{"type":"array","maximum":1e3}`))
	f.Add([]byte(`{"openapi":"3.0.0","paths":{"/apis/g/v1/a":{"parameters":[{"name":"p","in":"query","schema":{"type":"integer"}}],` +
		`"patch":{"requestBody":{"content":{"*/*":{"schema":{"$ref":"#/components/schemas/A"}}}},"responses":{"200":{"description":"OK"},"default":{}}}}}}`))
	neighbour := extension("apis/a/v1", `"A":{"type":"string",`+claims("A")+`}`)
	f.Fuzz(func(t *testing.T, document []byte) {
		if fragment, err := FromV3(V3Source{Path: "apis/g/v1", JSON: document}); err == nil {
			assemble(t, neighbour, fragment)
		}
	})
}
