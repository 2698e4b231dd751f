package backend

import (
	"fmt"

	"k8s.io/kube-openapi/pkg/validation/spec"
)

// SchemaFault is a way in which the OpenAPI documents go wrong, in v2 and v3 alike.
type SchemaFault string

const (
	// Healthy is the documents as k8s.io/apiserver builds them.
	Healthy SchemaFault = ""
	// ExtraField is no fault but a change: the kind gains the string field "extra".
	ExtraField SchemaFault = "extra-field"
	// SlashNames names the definitions as Go packages, so that references to them hold "~1".
	SlashNames SchemaFault = "slash-names"
	// OneOf is valid in v3, but v2's protobuf form cannot carry it.
	OneOf SchemaFault = "one-of"
	// DanglingReference refers to a definition that does not exist.
	DanglingReference SchemaFault = "dangling-reference"
	// ArrayWithoutItems leaves out what an array holds.
	ArrayWithoutItems SchemaFault = "array-without-items"
	// KindTwice gives the kind a second definition.
	KindTwice SchemaFault = "kind-twice"
	// RedefinedBuiltIn ships an ObjectMeta and a ConfigMap that have only the field "redefined".
	RedefinedBuiltIn SchemaFault = "redefined-built-in"
	// NoV3 answers 404 under /openapi/v3, as an old server does.
	NoV3 SchemaFault = "no-v3"
	// HangingDocument never answers, though the v3 index does.
	HangingDocument SchemaFault = "hanging-document"
	// EmptyDocument is a 200 with no body.
	EmptyDocument SchemaFault = "empty-document"
	// EndlessDocument sends 512 MiB of v3, or 8 MiB of v2, and then stalls without ending.
	EndlessDocument SchemaFault = "endless-document"
	// DeepDocument nests one field 2,000 objects deep.
	DeepDocument SchemaFault = "deep-document"
	// NullItems gives an array "items":[null], in v3 alone.
	NullItems SchemaFault = "null-items"
)

const (
	deepLevels = 2000
	// deepMarker is replaced in the encoded text, because the library's encoder is quadratic in depth.
	deepMarker = "nest here"
	// nullItemsMarker is replaced too, because the library's types cannot hold a null there.
	nullItemsMarker = "null items here"
)

// spoil changes the definitions. References start with refPrefix.
func (f SchemaFault) spoil(definitions spec.Definitions, refPrefix string) error {
	kind := definitions[modelName]
	addField := func(name string, schema *spec.Schema) { kind.Properties[name] = *schema }
	redefine := func(name string, extensions spec.Extensions) {
		schema := new(spec.Schema).Typed("object", "").SetProperty("redefined", *spec.BoolProperty())
		schema.Extensions = extensions
		definitions[name] = *schema
	}
	switch f {
	case ExtraField:
		addField("extra", spec.StringProperty())
	case OneOf:
		addField("extra", &spec.Schema{SchemaProps: spec.SchemaProps{OneOf: []spec.Schema{*spec.StringProperty(), *spec.Int64Property()}}})
	case DanglingReference:
		addField("extra", spec.RefSchema(refPrefix+modelName+"Missing"))
	case ArrayWithoutItems:
		addField("extra", new(spec.Schema).Typed("array", ""))
	case KindTwice:
		// The API server drops a definition to which nothing refers.
		redefine(modelName+"Twin", kind.Extensions)
		addField("extra", spec.RefSchema(refPrefix+modelName+"Twin"))
	case RedefinedBuiltIn:
		const configMap = "io.k8s.api.core.v1.ConfigMap"
		redefine("io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta", nil)
		redefine(configMap, spec.Extensions{"x-kubernetes-group-version-kind": []map[string]string{{"group": "", "version": "v1", "kind": "ConfigMap"}}})
		addField("extra", spec.RefSchema(refPrefix+configMap))
	case DeepDocument:
		addField("extra", new(spec.Schema).WithDescription(deepMarker))
	case NullItems:
		addField("extra", new(spec.Schema).WithDescription(nullItemsMarker))
	case Healthy, SlashNames, NoV3, HangingDocument, EmptyDocument, EndlessDocument:
	default:
		return fmt.Errorf("unknown schema fault %q", f)
	}
	return nil
}
