package guard

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"mime"
	"net/http"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

// maxObjectBytes is the API server's own limit on a request body.
const maxObjectBytes = 3 << 20

// noTypes makes a serializer fill the value that it is given, whatever kind the
// data names. That reads the metadata of any object, and DeleteOptions of any group.
type noTypes struct{}

func (noTypes) New(kind schema.GroupVersionKind) (runtime.Object, error) {
	return nil, runtime.NewNotRegisteredErrForKind("", kind)
}

func (noTypes) ObjectKinds(object runtime.Object) ([]schema.GroupVersionKind, bool, error) {
	return nil, false, runtime.NewNotRegisteredErrForType("", reflect.TypeOf(object))
}

func (noTypes) Recognizes(schema.GroupVersionKind) bool { return false }

// serializerFor returns the serializer for a media type of the Kubernetes API, or nil.
func serializerFor(mediaType string) runtime.Serializer {
	var types noTypes
	switch mediaType {
	case runtime.ContentTypeJSON, runtime.ContentTypeYAML:
		return json.NewSerializerWithOptions(json.DefaultMetaFactory, types, types, json.SerializerOptions{Yaml: mediaType == runtime.ContentTypeYAML})
	case runtime.ContentTypeProtobuf:
		return protobuf.NewSerializer(types, types)
	case runtime.ContentTypeCBOR:
		return cbor.NewSerializer(types, types)
	}
	return nil
}

// payload is the body of a request or a reply, uncompressed.
type payload struct {
	mediaType string
	data      []byte
}

// unpack undoes a body's Content-Encoding, up to limit bytes.
func unpack(header http.Header, body []byte, limit int64) (payload, error) {
	p := payload{mediaType: runtime.ContentTypeJSON, data: body}
	if contentType := header.Get("Content-Type"); contentType != "" {
		var err error
		if p.mediaType, _, err = mime.ParseMediaType(contentType); err != nil {
			return payload{}, fmt.Errorf("its Content-Type is malformed: %w", err)
		}
	}
	if !isGzipped(header) {
		return p, nil
	}
	reader, err := gzip.NewReader(bytes.NewReader(body))
	if err == nil {
		p.data, err = io.ReadAll(io.LimitReader(reader, limit+1))
	}
	if err != nil {
		return payload{}, fmt.Errorf("its gzip encoding is damaged: %w", err)
	}
	if int64(len(p.data)) > limit {
		return payload{}, fmt.Errorf("it is larger than %d bytes", limit)
	}
	return p, nil
}

func isGzipped(header http.Header) bool {
	return strings.EqualFold(header.Get("Content-Encoding"), "gzip")
}

func (p payload) decode(into runtime.Object) error {
	serializer := serializerFor(p.mediaType)
	if serializer == nil {
		return fmt.Errorf("its media type %.100q is not JSON, YAML, protobuf or CBOR", p.mediaType)
	}
	if _, schemaless := into.(runtime.Unstructured); p.mediaType == runtime.ContentTypeCBOR && !schemaless {
		// Unlike the others, this serializer refuses a type that is not registered.
		return direct.Unmarshal(p.data, into)
	}
	_, _, err := serializer.Decode(p.data, nil, into)
	return err
}

// peekReply returns the body of a reply and leaves it to be read again.
func peekReply(resp *http.Response, limit int64) (payload, error) {
	data, unread, err := peek(resp.Request.Context(), resp.Body, limit)
	resp.Body = unread
	if err != nil {
		return payload{}, err
	}
	return unpack(resp.Header, data, limit)
}

// decodeReply decodes the body of a reply and leaves it to be read again.
func decodeReply(resp *http.Response, limit int64, into runtime.Object) error {
	p, err := peekReply(resp, limit)
	if err != nil {
		return err
	}
	return p.decode(into)
}
