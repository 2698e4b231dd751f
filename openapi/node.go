package openapi

import (
	"bytes"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	yaml "go.yaml.in/yaml/v3"
)

func newDecoder(data []byte) *jsontext.Decoder {
	// A bytes.Buffer is read in place. The options accept what encoding/json accepts.
	return jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// parseNode reads JSON into the tree that gnostic compiles.
func parseNode(data []byte) (*yaml.Node, error) {
	reader := nodeReader{decoder: newDecoder(data)}
	return reader.read()
}

type nodeReader struct {
	decoder *jsontext.Decoder
	// spare holds nodes allocated ahead, since a large schema has tens of thousands.
	spare []yaml.Node
}

func (r *nodeReader) read() (*yaml.Node, error) {
	token, err := r.decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	if len(r.spare) == 0 {
		r.spare = make([]yaml.Node, 32)
	}
	node := &r.spare[0]
	r.spare = r.spare[1:]

	switch token.Kind() {
	case '{':
		node.Kind, node.Tag = yaml.MappingNode, "!!map"
		return node, r.readContent(node, '}')
	case '[':
		node.Kind, node.Tag = yaml.SequenceNode, "!!seq"
		return node, r.readContent(node, ']')
	}
	node.Kind, node.Value = yaml.ScalarNode, token.String()
	switch token.Kind() {
	case '"':
		node.Tag = "!!str"
	case 'n':
		node.Tag = "!!null"
	case 't', 'f':
		node.Tag = "!!bool"
	default:
		node.Tag = "!!int"
		// YAML reads a whole number that overflows 64 bits as a float.
		if strings.ContainsAny(node.Value, ".eE") || len(node.Value) > 18 {
			node.Tag = (&yaml.Node{Kind: yaml.ScalarNode, Value: node.Value}).ShortTag()
		}
	}
	return node, nil
}

func (r *nodeReader) readContent(parent *yaml.Node, end jsontext.Kind) error {
	for r.decoder.PeekKind() != end {
		child, err := r.read()
		if err != nil {
			return err
		}
		parent.Content = append(parent.Content, child)
	}
	_, err := r.decoder.ReadToken()
	return err
}
