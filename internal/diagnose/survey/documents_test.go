package survey

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
)

// cannedBody answers every request with itself.
type cannedBody string

func (b cannedBody) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {acceptProtobufV2}}, Body: io.NopCloser(strings.NewReader(string(b)))}, nil
}

func definitionsIn(t *testing.T, body []byte) (sets.Set[string], error) {
	documents, err := NewDocuments(&rest.Config{Host: "https://127.0.0.1"}, &http.Client{Transport: cannedBody(body)})
	if err != nil {
		t.Fatal(err)
	}
	result, err := documents.Definitions(t.Context())
	return result.Definitions, err
}

func encodedDocument(t testing.TB) []byte {
	document, err := openapiv2.ParseDocument([]byte(`{"swagger": "2.0", "info": {"title": "t", "version": "1"}, "paths": {},
		"definitions": {"a": {"type": "string"}, "b": {"type": "object"}}}`))
	if err != nil {
		t.Fatal(err)
	}
	encoded, err := proto.Marshal(document)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestDefinitions(t *testing.T) {
	encoded := encodedDocument(t)
	names, err := definitionsIn(t, encoded)
	if err != nil || !slices.Equal(sets.List(names), []string{"a", "b"}) {
		t.Errorf("got %v, %v", names, err)
	}
	// A cut document lacks definitions, and must not pass for a frozen one.
	for length := range encoded {
		if names, err := definitionsIn(t, encoded[:length]); err == nil {
			t.Errorf("the first %d bytes were read as %v", length, names)
		}
	}
}

func FuzzDefinitions(f *testing.F) {
	f.Add(encodedDocument(f))
	f.Fuzz(func(t *testing.T, body []byte) {
		if names, err := definitionsIn(t, body); (err == nil) != (names.Len() > 0) {
			t.Errorf("got %v, %v", names, err)
		}
	})
}
