package lists

import (
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/klauspost/compress/gzip"
)

// maxItem bounds what is in memory at once. It is far above the 1.5 MiB that etcd takes for an object.
const maxItem = 16 << 20

// page is what a client needs from one page of a list in order to go on.
type page struct {
	Continue        string `json:"continue"`
	ResourceVersion string `json:"resourceVersion"`
}

var errNotAList = errors.New("the reply is not a Kubernetes list")

// readPage reads a list in JSON as strictly as client-go's dynamic client, and keeps no object.
func readPage(body io.Reader, contentEncoding string) (p page, err error) {
	if contentEncoding == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return p, err
		}
	}
	return scanPage(body, func([]byte) {})
}

// boundedDecoder reads at most maxItem bytes, until the caller renews the bound.
func boundedDecoder(body io.Reader) (*jsontext.Decoder, *io.LimitedReader) {
	bounded := &io.LimitedReader{R: body, N: maxItem}
	return jsontext.NewDecoder(bounded, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)), bounded
}

// scanPage passes each object to visit, which must not keep it.
func scanPage(body io.Reader, visit func(object []byte)) (p page, err error) {
	decoder, bounded := boundedDecoder(body)
	if err := expect(decoder, '{'); err != nil {
		return p, err
	}
	var kind string
	for decoder.PeekKind() != '}' {
		name, err := decoder.ReadToken()
		if err != nil {
			return p, err
		}
		switch name.String() {
		case "kind":
			err = json.UnmarshalDecode(decoder, &kind)
		case "metadata":
			err = json.UnmarshalDecode(decoder, &p)
		case "items":
			err = scanItems(decoder, bounded, visit)
		default:
			err = decoder.SkipValue()
		}
		if err != nil {
			return p, err
		}
	}
	if err := expect(decoder, '}'); err != nil {
		return p, err
	}
	// A client reads to the end of the reply, so one that is cut or goes on after the list fails too.
	if _, err := decoder.ReadToken(); err != io.EOF || kind == "" || kind == "Status" { //nolint:errorlint // Only a bare EOF is a clean end.
		return p, errNotAList
	}
	return p, nil
}

func scanItems(decoder *jsontext.Decoder, bounded *io.LimitedReader, visit func([]byte)) error {
	if decoder.PeekKind() == 'n' {
		return decoder.SkipValue()
	}
	if err := expect(decoder, '['); err != nil {
		return err
	}
	for decoder.PeekKind() == '{' {
		object, err := decoder.ReadValue()
		if err != nil {
			return err
		}
		visit(object)
		bounded.N = maxItem
	}
	return expect(decoder, ']')
}

func expect(decoder *jsontext.Decoder, kind jsontext.Kind) error {
	token, err := decoder.ReadToken()
	if err != nil {
		return fmt.Errorf("%w: %w", errNotAList, err)
	}
	if token.Kind() != kind {
		return errNotAList
	}
	return nil
}
