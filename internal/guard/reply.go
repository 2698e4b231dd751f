package guard

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

const (
	// maxStatusBytes bounds an error that is read. A larger one is passed on unread.
	maxStatusBytes = 64 << 10
	// maxText bounds text from a cluster or a caller in a header, a log line or a finding.
	maxText = 1024
)

// statusOf decodes an error reply and leaves it to be read again. It returns
// an empty Status for any other body.
func statusOf(resp *http.Response) metav1.Status {
	var status metav1.Status
	if decodeReply(resp, maxStatusBytes, &status) != nil {
		return metav1.Status{}
	}
	return status
}

// statusReply answers a request with a Status, in a form that its caller accepts.
func statusReply(req *http.Request, status metav1.Status) (*http.Response, error) {
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	mediaType := append(acceptedTypes(req), runtime.ContentTypeJSON)[0]
	body, err := runtime.Encode(serializerFor(mediaType), &status)
	if err != nil {
		return nil, err
	}
	resp := newReply(req, int(status.Code), mediaType, body)
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		resp.Header.Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	return resp, nil
}

// refuse answers a request with an error, and repeats its message as a warning.
func refuse(req *http.Request, status metav1.Status, warning string) (*http.Response, error) {
	resp, err := statusReply(req, status)
	if err == nil {
		warn(resp, "%s", warning)
	}
	return resp, err
}

func newReply(req *http.Request, code int, mediaType string, body []byte) *http.Response {
	return &http.Response{
		StatusCode: code,
		Status:     fmt.Sprintf("%d %s", code, http.StatusText(code)),
		Proto:      "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{
			"Content-Type":           {mediaType},
			"Cache-Control":          {"no-cache, private"},
			"X-Content-Type-Options": {"nosniff"},
		},
		Body:          io.NopCloser(bytes.NewReader(body)),
		ContentLength: int64(len(body)),
		Request:       req,
	}
}

// warn adds a Warning header, which kubectl, Helm and client-go show to their users.
func warn(resp *http.Response, format string, args ...any) {
	// The only errors are for characters that printable has taken out.
	if header, err := utilnet.NewWarningHeader(299, "-", printable("Breakwater: "+fmt.Sprintf(format, args...))); err == nil {
		resp.Header.Add("Warning", header)
	}
}

// printable makes one bounded line of any text.
func printable(text string) string {
	if len(text) > maxText {
		text = text[:maxText] + "..."
	}
	return strings.Clone(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, strings.ToValidUTF8(text, "?")))
}

func succeeded(resp *http.Response) bool { return resp.StatusCode/100 == 2 }
