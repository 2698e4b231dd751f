package openapi

import (
	"bytes"
	"strings"

	"k8s.io/kube-openapi/pkg/validation/spec"
)

const (
	v2Prefix = "#/definitions/"
	v3Prefix = "#/components/schemas/"
)

// walk visits s and then, as visit has left it, every schema inside it that v2 can carry.
func walk(s *spec.Schema, visit func(*spec.Schema)) {
	if s == nil {
		return
	}
	visit(s)
	if len(s.Properties) > 0 {
		var property spec.Schema // One allocation for all properties; a Schema is large.
		for name := range s.Properties {
			property = s.Properties[name]
			walk(&property, visit)
			s.Properties[name] = property
		}
	}
	for i := range s.AllOf {
		walk(&s.AllOf[i], visit)
	}
	if s.Items != nil {
		walk(s.Items.Schema, visit)
	}
	if s.AdditionalProperties != nil {
		walk(s.AdditionalProperties.Schema, visit)
	}
}

// eachSchema calls visit on each outermost schema of the draft, with the name of what holds it.
func (d *draft) eachSchema(visit func(owner string, s *spec.Schema)) {
	for name, definition := range d.definitions {
		visit(name, &definition)
		d.definitions[name] = definition
	}
	optional := func(owner string, s *spec.Schema) {
		if s != nil {
			visit(owner, s)
		}
	}
	for name, parameter := range d.parameters {
		optional(name, parameter.Schema)
	}
	for path, item := range d.paths {
		for _, operation := range operationsOf(&item) {
			for i := range operation.Parameters {
				optional(path, operation.Parameters[i].Schema)
			}
			if operation.Responses == nil {
				continue
			}
			if operation.Responses.Default != nil {
				optional(path, operation.Responses.Default.Schema)
			}
			for _, response := range operation.Responses.StatusCodeResponses {
				optional(path, response.Schema)
			}
		}
	}
}

func operationsOf(item *spec.PathItem) (operations []*spec.Operation) {
	for _, operation := range []*spec.Operation{item.Get, item.Put, item.Post, item.Delete, item.Options, item.Head, item.Patch} {
		if operation != nil {
			operations = append(operations, operation)
		}
	}
	return operations
}

func hasReference(s *spec.Schema) bool { return s.Ref.GetURL() != nil }

// target returns the definition that a v2 or v3 reference names, as written, or "" if it points elsewhere.
func target(ref spec.Ref) string {
	if url := ref.GetURL(); url != nil && ref.HasFragmentOnly {
		for _, prefix := range []string{v2Prefix, v3Prefix} {
			if name, ok := strings.CutPrefix("#"+url.Fragment, prefix); ok {
				return name
			}
		}
	}
	return ""
}

// encodedReference is how a reference to a repaired name reads in JSON. It
// cannot occur inside a string, where its quotes would be escaped.
func encodedReference(name string) string { return referenceStart + name + `"` }

const referenceStart = `"$ref":"` + v2Prefix

func referencesIn(encoded []byte) (names []string) {
	for _, after := range bytes.Split(encoded, []byte(referenceStart))[1:] {
		name, _, _ := bytes.Cut(after, []byte(`"`))
		names = append(names, string(name))
	}
	return names
}
