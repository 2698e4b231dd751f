package diagnose

import (
	"fmt"
	"path"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// maxFields bounds the undeclared fields that are named for one object.
const maxFields = 100

// undeclared returns the paths of the fields of a JSON object that the schema lacks, such as
// ".spec.ports[0].nick". Where a schema is silent on an object's fields, it takes any.
func (s Schema) undeclared(object string) []string {
	w := fieldWalk{Schema: s, in: jsontext.NewDecoder(strings.NewReader(object), jsontext.AllowDuplicateNames(true))}
	root := s.Root
	root.XEmbeddedResource = true // A CRD need not declare apiVersion, kind and metadata.
	_ = w.value(&root)            // This program wrote the JSON.
	return w.found
}

// isWithin reports whether a field is parent, or lies below it.
func isWithin(field, parent string) bool {
	rest, found := strings.CutPrefix(field, parent)
	return found && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

type fieldWalk struct {
	Schema
	in          *jsontext.Decoder
	path, found []string
}

// value reads the next value. A nil schema takes anything.
func (w *fieldWalk) value(schema *apiextensionsv1.JSONSchemaProps) error {
	schema = w.resolve(schema)
	kind := w.in.PeekKind()
	switch {
	case schema != nil && kind == '{' && (len(schema.Properties) > 0 || schema.AdditionalProperties != nil):
		return w.members('}', func(int) error { return w.field(schema) })
	case schema != nil && kind == '[' && schema.Items != nil:
		return w.members(']', func(i int) error { return w.below(fmt.Sprintf("[%d]", i), schema.Items.Schema) })
	}
	return w.in.SkipValue()
}

// members calls read for each field of an object, or each item of an array.
func (w *fieldWalk) members(end jsontext.Kind, read func(index int) error) error {
	_, err := w.in.ReadToken()
	for i := 0; err == nil && w.in.PeekKind() != end; i++ {
		err = read(i)
	}
	if err == nil {
		_, err = w.in.ReadToken()
	}
	return err
}

func (w *fieldWalk) field(parent *apiextensionsv1.JSONSchemaProps) error {
	token, err := w.in.ReadToken()
	if err != nil {
		return err
	}
	name := token.String()
	declared, isDeclared := parent.Properties[name]
	isStandard := parent.XEmbeddedResource && (name == "apiVersion" || name == "kind" || name == "metadata")
	switch {
	case isStandard && declared.Ref == nil && len(declared.AllOf) == 0:
		// What a CRD says of metadata only adds restrictions to ObjectMeta.
	case isDeclared:
		return w.below("."+name, &declared)
	case parent.AdditionalProperties != nil && parent.AdditionalProperties.Allows:
		return w.below("."+name, parent.AdditionalProperties.Schema)
	case parent.XPreserveUnknownFields != nil && *parent.XPreserveUnknownFields:
	case len(w.found) < maxFields:
		w.found = append(w.found, plainLine(strings.Join(w.path, "")+"."+name))
	}
	return w.in.SkipValue()
}

func (w *fieldWalk) below(step string, schema *apiextensionsv1.JSONSchemaProps) error {
	w.path = append(w.path, step)
	err := w.value(schema)
	w.path = w.path[:len(w.path)-1]
	return err
}

// resolve follows one reference, which OpenAPI v3 wraps in allOf if it has a description.
func (w *fieldWalk) resolve(schema *apiextensionsv1.JSONSchemaProps) *apiextensionsv1.JSONSchemaProps {
	if schema != nil && len(schema.AllOf) == 1 && schema.AllOf[0].Ref != nil {
		schema = &schema.AllOf[0]
	}
	if schema == nil || schema.Ref == nil {
		return schema
	}
	definition := w.Definitions[path.Base(*schema.Ref)]
	return &definition
}
