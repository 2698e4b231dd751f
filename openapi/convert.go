package openapi

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// V3Source is one of an API server's OpenAPI v3 documents.
type V3Source struct {
	// Path is the document's key in the v3 index, such as "apis/apps/v1".
	// Operations outside that path are left out.
	Path string
	// BuiltIn says that the API server itself serves it. Its definitions then
	// keep their names and kinds whatever other sources claim.
	BuiltIn bool
	JSON    []byte
}

// crdTitle marks a v3 document that the API server built from CRDs.
const crdTitle = "Kubernetes CRD Swagger"

// FromV3 converts a v3 document to a fragment, repairing what it can. It
// returns an error if the document is over a limit or clients would still refuse it.
func FromV3(source V3Source) (*Fragment, error) {
	document, err := ParseV3(source.JSON)
	if err != nil {
		return nil, err
	}
	r := extensionRank
	fromCRDs := document.Info != nil && document.Info.Title == crdTitle
	if source.BuiltIn {
		r = builtInRank
	} else if fromCRDs {
		r = crdRank
	}

	d := &draft{definitions: spec.Definitions{}}
	if d.paths, err = convertPaths(document, "/"+source.Path); err != nil {
		return nil, err
	}
	if document.Components != nil {
		for name, definition := range document.Components.Schemas {
			if definition != nil {
				d.definitions[name] = *definition
			}
		}
	}
	d.eachSchema(func(owner string, root *spec.Schema) {
		if fromCRDs && !isMachinery(owner) {
			narrowCRDSchema(root)
		}
		walk(root, unwrapReference)
		walk(root, func(s *spec.Schema) { flattenScalar(owner, s) })
	})
	d.repair()
	if err := d.shareParameters(); err != nil {
		return nil, err
	}
	return d.fragment(source.Path, r)
}

// ParseV3 reads an OpenAPI v3 document as client-go does, after checking its size and depth.
func ParseV3(data []byte) (*spec3.OpenAPI, error) {
	if err := checkLimits(data); err != nil {
		return nil, err
	}
	document := &spec3.OpenAPI{}
	if err := document.UnmarshalJSON(data); err != nil {
		return nil, fmt.Errorf("the document is not OpenAPI v3: %w", err)
	}
	if !strings.HasPrefix(document.Version, "3.") {
		return nil, errors.New(`the document is not OpenAPI v3: it has no "openapi" version`)
	}
	return document, nil
}

// unwrapReference undoes the allOf in which v3 wraps a reference that has siblings.
func unwrapReference(s *spec.Schema) {
	if len(s.AllOf) == 1 && hasReference(&s.AllOf[0]) && !hasReference(s) && len(s.Properties) == 0 {
		s.Ref, s.AllOf, s.Type = s.AllOf[0].Ref, nil, nil
	}
}

// flattenScalar gives IntOrString and Quantity the string type that they have in v2.
func flattenScalar(owner string, s *spec.Schema) {
	if len(s.Type) == 0 && s.OneOf != nil && (s.Format == "int-or-string" || strings.HasSuffix(owner, "resource.Quantity")) {
		s.Type, s.OneOf = spec.StringOrArray{"string"}, nil
	}
}

// narrowCRDSchema does to a CRD's v3 schema what the API server does before it
// publishes v2: wherever kubectl's validation would reject a valid object, the schema is opened.
func narrowCRDSchema(root *spec.Schema) {
	const preserveUnknown = "x-kubernetes-preserve-unknown-fields"
	if open, _ := root.Extensions.GetBool(preserveUnknown); open {
		kept := spec.Schema{SchemaProps: spec.SchemaProps{Type: spec.StringOrArray{"object"}}}
		for _, name := range []string{kindExtension, "x-kubernetes-selectable-fields"} {
			if value, ok := root.Extensions[name]; ok {
				kept.AddExtension(name, value)
			}
		}
		*root = kept
	}
	walk(root, func(s *spec.Schema) {
		unwrapReference(s)
		s.AllOf, s.OneOf, s.AnyOf, s.Not = nil, nil, nil, nil
		open, _ := s.Extensions.GetBool(preserveUnknown)
		if embedded, _ := s.Extensions.GetBool("x-kubernetes-embedded-resource"); embedded && open {
			s.Required = slices.DeleteFunc(s.Required, func(name string) bool { return name == "kind" || name == "apiVersion" })
		}
		if s.Nullable || open {
			s.Items, s.Properties = nil, nil
		}
		if s.Nullable || open && s.Type.Contains("object") || s.Items == nil && s.Type.Contains("array") {
			s.Type = nil
		}
		s.Required = slices.DeleteFunc(s.Required, func(name string) bool { return s.Properties[name].Nullable })
		if values := s.AdditionalProperties; values != nil && values.Schema != nil && values.Schema.Nullable {
			s.Required = nil
		}
	})
}

// Open returns a fragment that names kinds and allows any field in them. It
// stands in for a source that has no usable schema.
func Open(groupVersion schema.GroupVersion, kinds []string) (*Fragment, error) {
	labels := strings.Split(groupVersion.Group, ".")
	slices.Reverse(labels)
	d := &draft{definitions: spec.Definitions{}}
	for _, kind := range kinds {
		definition := spec.Schema{SchemaProps: spec.SchemaProps{
			Type:        spec.StringOrArray{"object"},
			Description: "The schema of this kind is not available, so Breakwater allows any field.",
		}}
		setKinds(&definition, []schema.GroupVersionKind{groupVersion.WithKind(kind)})
		d.definitions[strings.Join(slices.Concat(labels, []string{groupVersion.Version, kind}), ".")] = definition
	}
	d.repair()
	return d.fragment("apis/"+groupVersion.String(), extensionRank)
}
