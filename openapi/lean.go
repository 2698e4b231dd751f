package openapi

import (
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strings"

	gnostic "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
)

// The lean form keeps what Kubernetes' client libraries read from v2 in order to
// validate, diff and patch. It is made from a fragment's protobuf, which is what they would parse.

// shapeID is the hash of a nested schema that has become a definition, so that all its uses share it.
type shapeID [12]byte

// shapePrefix has a character that [draft.renameDefinitions] leaves in no source's names.
const shapePrefix = "shared:"

func (id shapeID) name() string { return shapePrefix + base64.RawURLEncoding.EncodeToString(id[:]) }

// trimmer makes one fragment lean.
type trimmer struct {
	// shapes holds the definition of each shape, and ids its ID.
	shapes []*gnostic.NamedSchema
	ids    []shapeID
	known  map[shapeID]bool
	// referenced holds the definitions, other than shapes, that the fragment refers to.
	referenced map[string]bool
	err        error
}

func newTrimmer() *trimmer { return &trimmer{known: map[shapeID]bool{}, referenced: map[string]bool{}} }

// trim returns the part of s that clients read. Under a schema that preserves unknown fields nothing
// is shared, since structured merge hands that setting down to nested schemas and not through a reference.
func (t *trimmer) trim(s *gnostic.Schema, mayShare bool) *gnostic.Schema {
	lean := &gnostic.Schema{XRef: s.XRef, Type: s.Type, Format: s.Format, Required: s.Required, VendorExtension: usefulExtensions(s.VendorExtension)}
	if s.XRef != "" {
		t.referenced[strings.TrimPrefix(s.XRef, v2Prefix)] = true
	}
	if s.Properties != nil {
		mayShare = mayShare && !hasExtension(s.VendorExtension, "x-kubernetes-preserve-unknown-fields")
		lean.Properties = &gnostic.Properties{}
		for _, field := range s.Properties.AdditionalProperties {
			lean.Properties.AdditionalProperties = append(lean.Properties.AdditionalProperties,
				&gnostic.NamedSchema{Name: field.Name, Value: t.nested(field.Value, mayShare)})
		}
	}
	if items := s.GetItems().GetSchema(); len(items) == 1 {
		lean.Items = &gnostic.ItemsItem{Schema: []*gnostic.Schema{t.nested(items[0], mayShare)}}
	}
	if values := s.GetAdditionalProperties().GetSchema(); values != nil {
		lean.AdditionalProperties = &gnostic.AdditionalPropertiesItem{Oneof: &gnostic.AdditionalPropertiesItem_Schema{Schema: t.nested(values, mayShare)}}
	}
	return lean
}

// isShareable reports whether a reference to a trimmed schema means the same as the schema, and is cheaper.
func isShareable(s *gnostic.Schema) bool {
	switch typeOf(s) {
	case "":
		return s.XRef == "" && s.Properties != nil
	case "object":
		return s.Properties != nil || s.AdditionalProperties != nil
	case "array":
		// A strategic merge patch takes a field's reference for the array's element, which matters unless that is a scalar.
		// Structured merge reads the patch strategy from the array itself.
		return s.Items != nil && !slices.Contains([]string{"", "object", "array"}, typeOf(s.Items.Schema[0])) &&
			!hasExtension(s.VendorExtension, "x-kubernetes-patch-strategy")
	default:
		return false
	}
}

// typeOf relies on the repair, which leaves a schema one type at most.
func typeOf(s *gnostic.Schema) string { return strings.Join(s.GetType().GetValue(), "") }

// nested trims a schema inside another, and replaces it with a reference to its shape if it can.
func (t *trimmer) nested(s *gnostic.Schema, mayShare bool) *gnostic.Schema {
	lean := t.trim(s, mayShare)
	if !mayShare || !isShareable(lean) {
		return lean
	}
	// Clients read these from the field, without following its reference.
	reference, all := &gnostic.Schema{}, lean.VendorExtension
	lean.VendorExtension = nil
	for _, extension := range all {
		if strings.HasPrefix(extension.Name, "x-kubernetes-patch-") {
			reference.VendorExtension = append(reference.VendorExtension, extension)
		} else if extension.Name != kindExtension { // Only on a definition does it claim a kind.
			lean.VendorExtension = append(lean.VendorExtension, extension)
		}
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(lean)
	if err != nil {
		t.err = err
	}
	sum := sha256.Sum256(encoded)
	id := shapeID(sum[:])
	if !t.known[id] {
		t.known[id] = true
		t.ids = append(t.ids, id)
		t.shapes = append(t.shapes, &gnostic.NamedSchema{Name: id.name(), Value: lean})
	}
	reference.XRef = v2Prefix + id.name()
	return reference
}

// usefulExtensions is strict because clients run a YAML parser on each extension, twice.
// One of Kubernetes' that is not known here stays.
func usefulExtensions(all []*gnostic.NamedAny) (useful []*gnostic.NamedAny) {
	for _, extension := range all {
		switch extension.Name {
		case "x-kubernetes-validations", "x-kubernetes-selectable-fields": // Only the API server acts on these.
			continue
		case "x-kubernetes-list-type":
			if extension.GetValue().GetYaml() == "atomic\n" && !hasExtension(all, "x-kubernetes-patch-strategy") {
				continue // That is the default.
			}
		}
		if strings.HasPrefix(extension.Name, "x-kubernetes-") {
			useful = append(useful, extension)
		}
	}
	return useful
}

func hasExtension(all []*gnostic.NamedAny, name string) bool {
	return slices.ContainsFunc(all, func(extension *gnostic.NamedAny) bool { return extension.Name == name })
}

// trimPaths keeps the first PATCH of each kind. Clients read no other operation, and stop at the first.
func trimPaths(paths []*gnostic.NamedPathItem) (lean []*gnostic.NamedPathItem) {
	seen := map[string]bool{}
	for _, path := range paths {
		patch := path.GetValue().GetPatch()
		at := slices.IndexFunc(patch.GetVendorExtension(), func(extension *gnostic.NamedAny) bool { return extension.Name == kindExtension })
		if at < 0 || seen[patch.VendorExtension[at].GetValue().GetYaml()] {
			continue
		}
		seen[patch.VendorExtension[at].GetValue().GetYaml()] = true
		operation := &gnostic.Operation{Consumes: patch.Consumes, VendorExtension: patch.VendorExtension[at : at+1]}
		for _, parameter := range patch.Parameters {
			query := parameter.GetParameter().GetNonBodyParameter().GetQueryParameterSubSchema()
			if name := query.GetName(); name == "fieldValidation" || name == "dryRun" {
				query.Description, query.UniqueItems = "", false
				operation.Parameters = append(operation.Parameters, parameter)
			}
		}
		lean = append(lean, &gnostic.NamedPathItem{Name: path.Name, Value: &gnostic.PathItem{Patch: operation}})
	}
	return lean
}
