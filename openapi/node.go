package openapi

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	yaml "go.yaml.in/yaml/v3"
)

// Limits on one source.
const (
	// MaxSourceSize is the most bytes that [FromV3] accepts.
	MaxSourceSize = 64 << 20
	maxDepth      = 256
	// maxObjects bounds memory, since even an empty schema takes a kilobyte once parsed.
	maxObjects = 400_000
	// maxTokens does the same for names and scalars, as in an endless enum.
	maxTokens = 2_000_000
)

func newDecoder(data []byte) *jsontext.Decoder {
	// A bytes.Buffer is read in place. The options accept what encoding/json accepts.
	return jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// checkLimits refuses a document before anything recurses over it.
func checkLimits(data []byte) error {
	if len(data) > MaxSourceSize {
		return fmt.Errorf("the document has %d bytes; the limit is %d", len(data), MaxSourceSize)
	}
	decoder := newDecoder(data)
	for objects, tokens := 0, 1; ; tokens++ {
		token, err := decoder.ReadToken()
		if err != nil {
			return fmt.Errorf("the document is empty, cut short or not JSON: %w", err)
		}
		if token.Kind() == '{' || token.Kind() == 'n' {
			objects++ // A null becomes an empty schema.
		}
		switch depth := decoder.StackDepth(); {
		case depth == 0:
			return nil
		case objects > maxObjects:
			return fmt.Errorf("the document has more objects than the limit of %d", maxObjects)
		case tokens > maxTokens:
			return fmt.Errorf("the document has more JSON tokens than the limit of %d", maxTokens)
		case depth > maxDepth:
			return fmt.Errorf("the document is nested deeper than the limit of %d levels", maxDepth)
		}
	}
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
