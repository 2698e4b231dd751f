package openapi

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/google/gnostic-models/compiler"
	gnostic "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// draft is a source in v2 form, before it is encoded.
type draft struct {
	paths       map[string]spec.PathItem
	definitions spec.Definitions
	parameters  map[string]spec.Parameter
	// borrowed names definitions that the draft refers to and another fragment supplies.
	borrowed []string
	repairs  repairLog
}

// fragment uses up the draft, and returns its encoding only if clients can parse it.
func (d *draft) fragment(name string, r rank) (*Fragment, error) {
	f := &Fragment{data: fragmentData{Name: name, Rank: r, Repairs: d.repairs.lines()}}
	var items [sectionCount][]item
	var err error
	if items[pathSection], err = encodeAll(pathSection, d.paths); err != nil {
		return nil, err
	}
	if items[parameterSection], err = encodeAll(parameterSection, d.parameters); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(d.definitions)) {
		definition := d.definitions[name]
		delete(d.definitions, name) // So that a huge one is not in memory in every form at once.
		it, err := encodeDefinition(name, definition)
		if err != nil {
			return nil, err
		}
		items[definitionSection] = append(items[definitionSection], it)
	}
	for i := range items {
		f.data.Sections[i] = newSection(items[i])
	}
	definitions, err := f.data.Sections[definitionSection].content(protobufForm)
	if err != nil {
		return nil, err
	}
	if err := validate(definitions, d.borrowed); err != nil {
		return nil, err
	}
	return f, nil
}

func encodeAll[T json.Marshaler](section int, values map[string]T) ([]item, error) {
	items := make([]item, 0, len(values))
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value, err := values[name].MarshalJSON()
		if err != nil {
			return nil, fmt.Errorf("encoding %s: %w", name, err)
		}
		it, err := encodeItem(section, name, value)
		if err != nil {
			return nil, err
		}
		items = append(items, it)
	}
	return items, nil
}

// encodeDefinition writes the kinds last, so that the rest can be compared without them.
func encodeDefinition(name string, definition spec.Schema) (item, error) {
	kinds := kindsOf(&definition)
	definition.Extensions = maps.Clone(definition.Extensions)
	delete(definition.Extensions, kindExtension)
	shape, err := definition.MarshalJSON()
	if err != nil {
		return item{}, fmt.Errorf("encoding %s: %w", name, err)
	}
	sum := sha256.Sum256(shape) // First, so that shape need not stay in memory.
	it, err := encodeItem(definitionSection, name, withKinds(shape, kinds))
	it.Shape, it.Kinds = sum, kinds
	return it, err
}

func encodeItem(section int, name string, value []byte) (item, error) {
	message, err := toProtobuf(section, name, value)
	if err != nil {
		return item{}, fmt.Errorf("%s has no protobuf form: %w", name, err)
	}
	it := item{entry: entry{Name: name}}
	it.encoded[jsonForm] = append(jsonKey(name), value...)
	it.encoded[protobufForm], err = proto.MarshalOptions{Deterministic: true}.Marshal(message)
	return it, err
}

// jsonKey is what precedes an item's value.
func jsonKey(name string) []byte {
	quoted, _ := json.Marshal(name) // A string always encodes.
	return slices.Concat([]byte(","), quoted, []byte(":"))
}

// toProtobuf avoids gnostic.ParseDocument, which holds a process-wide lock
// and reads JSON as YAML, refusing some characters that JSON allows.
func toProtobuf(section int, name string, value []byte) (*gnostic.Document, error) {
	node, err := parseNode(value)
	if err != nil {
		return nil, err
	}
	context := compiler.NewContext(name, node, nil)
	document := &gnostic.Document{}
	switch section {
	case pathSection:
		named := &gnostic.NamedPathItem{Name: name}
		named.Value, err = gnostic.NewPathItem(node, context)
		document.Paths = &gnostic.Paths{Path: []*gnostic.NamedPathItem{named}}
	case definitionSection:
		named := &gnostic.NamedSchema{Name: name}
		named.Value, err = gnostic.NewSchema(node, context)
		document.Definitions = &gnostic.Definitions{AdditionalProperties: []*gnostic.NamedSchema{named}}
	case parameterSection:
		named := &gnostic.NamedParameter{Name: name}
		named.Value, err = gnostic.NewParameter(node, context)
		document.Parameters = &gnostic.ParameterDefinitions{AdditionalProperties: []*gnostic.NamedParameter{named}}
	}
	return document, err
}
