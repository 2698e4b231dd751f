package openapi

import (
	"bytes"
	"testing"

	gnostic "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/test/crdgen"
)

func TestTrimGivesTheAssemblersLeanForm(t *testing.T) {
	var fragments []*Fragment
	crds := crdgen.Features()
	for _, crd := range crds {
		fragments = append(fragments, must(FromCRD(crd, crd.Spec.Versions[0].Name)))
	}
	v2 := must(new(Assembler).Assemble("v1.0.0", fragments))
	trimmed := must(Trim(must(v2.Protobuf()).Reader()))
	entries := func(lean *cache.Document) map[string]proto.Message {
		document, all := &gnostic.Document{}, map[string]proto.Message{}
		if err := proto.Unmarshal(content(lean), document); err != nil {
			t.Fatal(err)
		}
		for _, path := range document.Paths.Path {
			all[path.Name] = path
		}
		for _, definition := range document.Definitions.AdditionalProperties {
			all[definition.Name] = definition
		}
		return all
	}
	got, want := entries(trimmed.Lean), entries(must(v2.Lean()))
	for name := range got {
		if !proto.Equal(got[name], want[name]) {
			t.Errorf("%s differs", name)
		}
	}
	for name, entry := range want {
		// Each fragment has a PATCH of its own for Scale, and clients stop at the first.
		if _, isPath := entry.(*gnostic.NamedPathItem); got[name] == nil && (!isPath || !bytes.HasSuffix([]byte(name), []byte("/scale"))) {
			t.Errorf("%s is missing", name)
		}
	}
	for _, crd := range crds {
		if !trimmed.Kinds[schema.GroupVersionKind{Group: crd.Spec.Group, Version: crd.Spec.Versions[0].Name, Kind: crd.Spec.Names.Kind}] {
			t.Errorf("the kind of %s is missing", crd.Name)
		}
	}
}

func TestPromise4TrimRefusesWhatClientsRefuse(t *testing.T) {
	for definitions, good := range map[string]bool{
		`"A":{"properties":{"b":{"$ref":"#/definitions/A"}}}`:                                 true,
		`"a/b":{},"A":{"properties":{"b":{"$ref":"#/definitions/a~1b"}}}`:                     false,
		`"A":{"properties":{"b":{"properties":{"c":{"$ref":"#/definitions/Gone"}}}}}`:         false,
		`"A":{"properties":{"b":{"type":"array"}}}`:                                           false,
		`"A":{"type":"object","additionalProperties":{"type":"null"}}`:                        false,
		`"A":{"type":"object",` + claims("A") + `},"B":{"type":"object",` + claims("A") + `}`: false,
	} {
		document := must(gnostic.ParseDocument([]byte(`{"swagger":"2.0","info":{"title":"t","version":"1"},"paths":{},"definitions":{` + definitions + `}}`)))
		full := must(proto.Marshal(document))
		if _, err := Trim(bytes.NewReader(full)); (err == nil) != good || (validate(full, nil) == nil) != good {
			t.Errorf("%s: Trim says %v, and clients say %v", definitions, err, validate(full, nil))
		}
	}
}
