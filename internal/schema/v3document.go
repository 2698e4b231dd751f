package schema

import (
	"bytes"
	"crypto/sha512"
	"fmt"
	"io"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/kube-openapi/pkg/handler3"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/openapi"
)

const (
	jsonType       = "application/json"
	v3ProtobufType = "application/com.github.proto-openapi.spec.v3.v1.0+protobuf"
)

// v3Document is one of upstream's v3 documents, byte for byte. It is immutable once shared.
type v3Document struct {
	hash  string
	title string
	chunk cache.Chunk
	json  *cache.Document
	// protobuf is encoded on first use, since hardly any client asks for it.
	protobuf func() (*cache.Document, error)

	// fragment is its v2 form, or refusal says why it has none. A CRD group's document has neither.
	fragment *openapi.Fragment
	refusal  error
	// kinds holds the kinds that a CRD group's document defines.
	kinds map[string]bool
}

// hashOf is the hash that the API server gives the same bytes.
func hashOf(body []byte) string { return fmt.Sprintf("%X", sha512.Sum512(body)) }

func newV3Document(body []byte) *v3Document {
	title, _ := titleOf(body)
	return restoreV3Document(hashOf(body), title, cache.Compress(body))
}

func restoreV3Document(hash, title string, chunk cache.Chunk) *v3Document {
	d := &v3Document{hash: hash, title: title, chunk: chunk, json: cache.NewDocument(jsonType, chunk).WithTag(hash)}
	d.protobuf = sync.OnceValues(func() (*cache.Document, error) {
		body, err := io.ReadAll(d.json.Reader())
		if err == nil {
			body, err = handler3.ToV3ProtoBinary(body)
		}
		if err != nil {
			return nil, fmt.Errorf("encoding an OpenAPI v3 document as protobuf: %w", err)
		}
		return cache.NewDocument(v3ProtobufType, cache.Compress(body)).WithTag(hash), nil
	})
	return d
}

// titleOf reads info.title, and stops there: it is near the start of a document of megabytes.
func titleOf(body []byte) (title string, found bool) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body))
	for _, member := range []string{"info", "title"} {
		if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
			return "", false
		}
		for {
			name, err := decoder.ReadToken()
			if err != nil || name.Kind() != '"' {
				return "", false
			}
			if name.String() == member {
				break
			}
			if decoder.SkipValue() != nil {
				return "", false
			}
		}
	}
	token, err := decoder.ReadToken()
	if err != nil || token.Kind() != '"' {
		return "", false
	}
	return token.String(), true
}
