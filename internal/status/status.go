// Package status writes what Breakwater itself tells a client: a Kubernetes Status, or a Warning header.
package status

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
)

// prefix tells a user that the text is not the API server's.
const prefix = "Breakwater: "

// Refusal is an error of Breakwater's own.
type Refusal struct {
	Code   int
	Reason metav1.StatusReason
	Cause  string
	// RetryAfter is in seconds. Without it, client-go does not try again.
	RetryAfter int
}

// Status returns the refusal as the API server would word it, with Breakwater's name before the cause.
func (f Refusal) Status() metav1.Status {
	status := metav1.Status{Status: metav1.StatusFailure, Code: int32(f.Code), Reason: f.Reason, Message: prefix + f.Cause}
	if f.RetryAfter > 0 {
		status.Details = &metav1.StatusDetails{RetryAfterSeconds: int32(f.RetryAfter)}
	}
	return status
}

// Write answers r with the refusal.
func (f Refusal) Write(w http.ResponseWriter, r *http.Request) {
	body := encode(w.Header(), r, f.Status())
	w.WriteHeader(f.Code)
	_, _ = w.Write(body) // It fails only if the client has gone.
}

// Reply returns a RoundTripper's answer to r that holds status.
func Reply(r *http.Request, status metav1.Status) *http.Response {
	header := http.Header{}
	return newReply(r, int(status.Code), header, encode(header, r, status))
}

// ReplyWithBody returns a RoundTripper's answer to r that holds body.
func ReplyWithBody(r *http.Request, code int, mediaType string, body []byte) *http.Response {
	header := http.Header{}
	describeBody(header, mediaType)
	return newReply(r, code, header, body)
}

func newReply(r *http.Request, code int, header http.Header, body []byte) *http.Response {
	return &http.Response{
		StatusCode: code, Status: fmt.Sprintf("%d %s", code, http.StatusText(code)),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: header, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
		Request: r,
	}
}

// formats are the API server's encodings, with JSON first.
var formats = sync.OnceValue(func() []runtime.SerializerInfo {
	scheme := runtime.NewScheme()
	scheme.AddUnversionedTypes(schema.GroupVersion{Version: "v1"}, &metav1.Status{})
	return serializer.NewCodecFactory(scheme, serializer.WithSerializer(cbor.NewSerializerInfo)).SupportedMediaTypes()
})

// encode returns status in a form that r accepts, or else in JSON, and sets the headers that go with it.
func encode(header http.Header, r *http.Request, status metav1.Status) []byte {
	format := formats()[0]
	if accepted, ok := negotiation.NegotiateMediaTypeOptions(r.Header.Get("Accept"), formats(), negotiation.DefaultEndpointRestrictions); ok {
		format = accepted.Accepted
	}
	describeBody(header, format.MediaType)
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		header.Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	body, _ := runtime.Encode(format.Serializer, &status) // Without a body, a client goes by the code.
	return body
}

func describeBody(header http.Header, mediaType string) {
	header.Set("Content-Type", mediaType)
	header.Set("Cache-Control", "no-cache, private")
	header.Set("X-Content-Type-Options", "nosniff")
}
