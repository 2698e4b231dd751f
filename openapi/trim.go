package openapi

import (
	"fmt"
	"io"
	"strings"

	gnostic "github.com/google/gnostic-models/openapiv2"
	yaml "go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/protostream"
)

// maxTrimmedSize bounds the memory that [Trim] takes. The lean form of 839 large CRDs has 3 MB.
const maxTrimmedSize = 12 << 20

// Trimmed is the lean form of an API server's own v2 document.
type Trimmed struct {
	Lean  *cache.Document
	Kinds map[schema.GroupVersionKind]bool
}

// Trim reads an API server's v2 protobuf one definition at a time, and repairs nothing. It fails if clients
// could not parse the document: the lean form keeps all that their parsers judge, and is far cheaper to check.
func Trim(full io.Reader) (*Trimmed, error) {
	// The numbers of the fields of gnostic's Document, Paths and Definitions.
	const swagger, info, paths, definitions, eachPath, eachDefinition = 1, 2, 8, 9, 2, 1
	w := wholeTrimmer{trimmer: newTrimmer(), kinds: map[schema.GroupVersionKind]bool{}}
	err := protostream.Each(full, func(field protostream.Field) error {
		switch field.Number {
		case swagger, info:
			content, err := field.Bytes()
			w.lean = protowire.AppendBytes(protowire.AppendTag(w.lean, field.Number, protowire.BytesType), content)
			return err
		case paths:
			return protostream.Repeated(field, eachPath, w.addPath)
		case definitions:
			return protostream.Repeated(field, eachDefinition, w.addDefinition)
		}
		return nil
	})
	if err == nil {
		err = w.add(&gnostic.Document{Paths: &gnostic.Paths{Path: trimPaths(w.paths)}})
	}
	if err == nil {
		err = validate(w.lean, nil)
	}
	if err != nil {
		return nil, err
	}
	return &Trimmed{Lean: cache.NewDocument(protobufType, cache.Compress(w.lean)), Kinds: w.kinds}, nil
}

type wholeTrimmer struct {
	*trimmer
	lean  []byte
	paths []*gnostic.NamedPathItem
	kinds map[schema.GroupVersionKind]bool
}

func (w *wholeTrimmer) addPath(encoded []byte) error {
	path := &gnostic.NamedPathItem{}
	err := proto.Unmarshal(encoded, path)
	w.paths = append(w.paths, trimPaths([]*gnostic.NamedPathItem{path})...)
	return err
}

func (w *wholeTrimmer) addDefinition(encoded []byte) error {
	definition := &gnostic.NamedSchema{}
	if err := proto.Unmarshal(encoded, definition); err != nil {
		return err
	}
	if definition.Value == nil || strings.HasPrefix(definition.Name, shapePrefix) {
		return fmt.Errorf("the definition %q is empty, or has a reserved name", definition.Name)
	}
	for _, extension := range definition.Value.VendorExtension {
		var claimed []wireKind
		if extension.Name == kindExtension && yaml.Unmarshal([]byte(extension.GetValue().GetYaml()), &claimed) == nil {
			for _, k := range claimed {
				w.kinds[schema.GroupVersionKind{Group: k.Group, Version: k.Version, Kind: k.Kind}] = true
			}
		}
	}
	definition.Value = w.trim(definition.Value, true)
	added := append(w.shapes, definition)
	w.shapes, w.ids = nil, nil
	return w.add(&gnostic.Document{Definitions: &gnostic.Definitions{AdditionalProperties: added}})
}

// add appends a piece of the document. Concatenated messages merge.
func (w *wholeTrimmer) add(piece *gnostic.Document) (err error) {
	if w.lean, err = (proto.MarshalOptions{Deterministic: true}).MarshalAppend(w.lean, piece); err != nil {
		return err
	}
	if len(w.lean) > maxTrimmedSize {
		return fmt.Errorf("its lean form is longer than the limit of %d bytes", maxTrimmedSize)
	}
	return w.err
}
