package openapi

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"

	models "k8s.io/kube-openapi/pkg/util/proto"

	"breakwater.dev/breakwater/test/crdgen"
)

// The tests in test/lean run the client libraries on both forms. These check how the lean form is made.

func TestWhatTheLeanFormShares(t *testing.T) {
	const object = `{"type":"object","description":"text","properties":{"n":{"type":"integer"}}}`
	for field, wantShared := range map[string]bool{
		object: true,
		`{"type":"object","additionalProperties":{"type":"string"}}`:                       true,
		`{"type":"array","items":{"type":"string"}}`:                                       true,
		`{"type":"array","items":{"type":"string"},"x-kubernetes-patch-strategy":"merge"}`: false,
		`{"type":"array","items":` + object + `}`:                                          false,
		`{"additionalProperties":{"type":"string"}}`:                                       false,
		`{"type":"string"}`: false,
	} {
		lean := leanOf(t, must(new(Assembler).Assemble("v1.0.0", []*Fragment{
			extension("apis/a/v1", `"A":{"properties":{"f":`+field+`}}`),
			extension("apis/b/v1", `"B":{"properties":{"f":`+strings.ReplaceAll(field, "text", "other text")+`}},`+
				`"Open":{"x-kubernetes-preserve-unknown-fields":true,"properties":{"f":`+field+`}}`),
		})))
		referenceIn := func(definition string) string {
			if reference, ok := lean.LookupModel(definition).(*models.Kind).Fields["f"].(models.Reference); ok {
				return reference.Reference()
			}
			return ""
		}
		if a, b, open := referenceIn("A"), referenceIn("B"), referenceIn("Open"); a != b || (a != "") != wantShared || open != "" {
			t.Errorf("%s became %q and %q, and %q where unknown fields are preserved", field, a, b, open)
		}
	}
}

func TestASourceCannotDefineAShape(t *testing.T) {
	victim := extension("apis/z/v1", `"Z":{"properties":{"f":{"properties":{"n":{"type":"integer"}}}}}`)
	must(must(new(Assembler).Assemble("v1.0.0", []*Fragment{victim})).Lean())
	name := victim.lean.Load().shapes[0].name()
	lean := leanOf(t, must(new(Assembler).Assemble("v1.0.0", []*Fragment{extension("apis/a/v1", `"`+name+`":{"type":"string"}`), victim})))
	if _, intact := lean.LookupModel(name).(*models.Kind); !intact {
		t.Errorf("%s is now %s", name, lean.LookupModel(name).GetName())
	}
}

func TestTheLeanFormIsMadeOnDemandAndOneChangeCostsLittle(t *testing.T) {
	var fragments []*Fragment
	for _, crd := range crdgen.Providers(1, 60) {
		// Through a snapshot, which holds no lean form.
		restored := &Fragment{}
		if err := restored.UnmarshalBinary(must(must(FromCRD(crd, crd.Spec.Versions[0].Name)).MarshalBinary())); err != nil {
			t.Fatal(err)
		}
		fragments = append(fragments, restored)
	}
	var steps atomic.Int64
	assembler := Assembler{Schedule: func(_ int64, step func() error) error { steps.Add(1); return step() }}
	v2 := must(assembler.Assemble("v1.0.0", fragments[1:]))
	full := must(v2.Protobuf())
	if fragments[1].lean.Load() != nil {
		t.Error("the lean form was made before anyone asked")
	}
	lean := must(v2.Lean())
	if lean.Tag() == full.Tag() || lean.Size() > full.Size()/4 || bytes.Contains(content(lean), []byte("x-kubernetes-validations")) {
		t.Errorf("the lean form has %d of %d bytes, and the tags are %s and %s", lean.Size(), full.Size(), lean.Tag(), full.Tag())
	}

	steps.Store(0)
	changed := must(must(assembler.Assemble("v1.0.0", fragments)).Lean())
	// The fragment, its run, which it may cut in two, and a run from which it takes shapes.
	if steps.Load() < 2 || steps.Load() > 4 {
		t.Errorf("one more CRD took %d steps", steps.Load())
	}
	if fresh := must(must(new(Assembler).Assemble("v1.0.0", fragments)).Lean()); fresh.Tag() != changed.Tag() || changed.Tag() == lean.Tag() {
		t.Error("the tag does not follow from the fragments alone")
	}
}
