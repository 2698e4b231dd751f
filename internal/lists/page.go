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
	bounded := &io.LimitedReader{R: body, N: maxItem}
	decoder := jsontext.NewDecoder(bounded, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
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
			err = skipItems(decoder, bounded)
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

func skipItems(decoder *jsontext.Decoder, bounded *io.LimitedReader) error {
	if decoder.PeekKind() == 'n' {
		return decoder.SkipValue()
	}
	if err := expect(decoder, '['); err != nil {
		return err
	}
	for decoder.PeekKind() == '{' {
		if err := decoder.SkipValue(); err != nil {
			return err
		}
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
