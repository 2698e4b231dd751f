package openapi

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// Limits on one source. Together they bound the memory of its build. The largest real document
// that was measured, a Crossplane provider's compute group, has 4.3 MB, 28,000 objects and 180,000 tokens.
const (
	// MaxSourceSize is the most bytes that [FromV3] accepts.
	MaxSourceSize = 24 << 20
	maxDepth      = 256
	// maxObjects is the tightest, since even an empty schema takes two kilobytes on its way through the parsers.
	// Text counts towards it too, so that no document has the most of both.
	maxObjects, bytesPerObject = 110_000, 400
	// maxTokens does the same for names and scalars.
	maxTokens = 700_000
	// maxExpansion bounds what the parsers add to the text. See [expansion].
	maxExpansion = 32 << 20
)

// checkLimits refuses a document before anything recurses over it.
func checkLimits(data []byte) error {
	if len(data) > MaxSourceSize {
		return fmt.Errorf("the document has %d bytes; the limit is %d", len(data), MaxSourceSize)
	}
	decoder := newDecoder(data)
	var added expansion
	for objects, tokens := len(data)/bytesPerObject, 1; ; tokens++ {
		kind, err := added.read(decoder)
		if err != nil {
			return fmt.Errorf("the document is empty, cut short or not JSON: %w", err)
		}
		if kind == '{' || kind == 'n' {
			objects++ // A null becomes an empty schema.
		}
		switch depth := decoder.StackDepth(); {
		case depth == 0:
			return nil
		case objects > maxObjects:
			return fmt.Errorf("the document has more objects than the limit of %d, where every %d bytes count as one more", maxObjects, bytesPerObject)
		case tokens > maxTokens:
			return fmt.Errorf("the document has more JSON tokens than the limit of %d", maxTokens)
		case depth > maxDepth:
			return fmt.Errorf("the document is nested deeper than the limit of %d levels", maxDepth)
		case added.bytes > maxExpansion:
			return fmt.Errorf("the document's names, enums and extensions expand to more than the limit of %d bytes", maxExpansion)
		}
	}
}

// expansion adds up costs that a document's size hides. The parsers may spell out the path of each object. Protobuf holds
// free-form values, such as enums and extensions, as YAML, whose encoder indents every line and buffers every token.
type expansion struct {
	bytes int64
	// places has the place of the value that is being read at each depth.
	places [maxDepth + 2]place
	text   []byte
}

type place struct{ pathLength, indentation int64 }

// read consumes one token.
func (e *expansion) read(decoder *jsontext.Decoder) (jsontext.Kind, error) {
	const perLevel, perYAMLToken = 4, 256
	depth, kind := decoder.StackDepth(), decoder.PeekKind()
	container, length := decoder.StackIndex(depth)
	isName := container == '{' && length%2 == 0
	if depth > 0 && (isName || container == '[') {
		e.places[depth] = e.places[depth-1]
		e.places[depth].pathLength += perLevel
		if e.places[depth].indentation > 0 {
			e.places[depth].indentation += perLevel
		}
	}
	at := &e.places[depth]
	if at.indentation > 0 {
		e.bytes += perYAMLToken + at.indentation
	}
	if kind == '{' {
		e.bytes += at.pathLength
	}
	if kind != '"' || !isName && at.indentation == 0 {
		_, err := decoder.ReadToken()
		return kind, err
	}

	quoted, err := decoder.ReadValue()
	e.text, _ = jsontext.AppendUnquote(e.text[:0], quoted) // Invalid UTF-8 is replaced, as the parsers replace it.
	for _, lineBreak := range []string{"\n", "\u0085", "\u2028", "\u2029"} {
		e.bytes += at.indentation * int64(bytes.Count(e.text, []byte(lineBreak)))
	}
	if isName {
		at.pathLength += int64(len(e.text))
		if at.indentation == 0 && isFreeForm(e.text) {
			at.indentation = 1
		}
	}
	return kind, err
}

func isFreeForm(member []byte) bool {
	return len(member) > 1 && bytes.EqualFold(member[:2], []byte("x-")) ||
		slices.Contains([]string{"enum", "default", "example", "examples"}, string(member))
}
