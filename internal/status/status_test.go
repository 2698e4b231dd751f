package status

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

func TestARefusalComesInAFormThatTheCallerReads(t *testing.T) {
	refusal := Refusal{Code: http.StatusTooManyRequests, Reason: metav1.StatusReasonTooManyRequests, Cause: "busy", RetryAfter: 3}
	for accept, want := range map[string]string{
		"":    runtime.ContentTypeJSON,
		"*/*": runtime.ContentTypeJSON,
		"application/vnd.kubernetes.protobuf,application/json": runtime.ContentTypeProtobuf,
		"application/cbor": runtime.ContentTypeCBOR,
		"application/yaml": runtime.ContentTypeYAML,
		"application/com.github.proto-openapi.spec.v2@v1.0+protobuf":                       runtime.ContentTypeJSON,
		"application/vnd.kubernetes.protobuf;as=Table;g=meta.k8s.io;v=v1,application/json": runtime.ContentTypeJSON,
	} {
		r, recorder := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.Header.Set("Accept", accept)
		refusal.Write(recorder, r)
		for _, reply := range []*http.Response{recorder.Result(), Reply(r, refusal.Status())} { //nolint:bodyclose // The bodies are in memory.
			if reply.StatusCode != refusal.Code || reply.Header.Get("Content-Type") != want || reply.Header.Get("Retry-After") != "3" {
				t.Fatalf("Accept %q: got %d with %v", accept, reply.StatusCode, reply.Header)
			}
			body, _ := io.ReadAll(reply.Body)
			format, _ := runtime.SerializerInfoForMediaType(formats(), want)
			decoded, err := runtime.Decode(format.Serializer, body)
			if got, ok := decoded.(*metav1.Status); !ok || got.Message != "Breakwater: busy" || got.Reason != refusal.Reason {
				t.Errorf("Accept %q: got %v, %v", accept, decoded, err)
			}
		}
	}
}

type note string

func (n note) String() string { return string(n) }

func TestNotesStayTextAndStayShort(t *testing.T) {
	header := http.Header{}
	WarnOfNotes(header, slices.Repeat([]note{note("a\r\nSet-Cookie: \"x\"\x1b[2J\xff" + strings.Repeat("é", 1000))}, 100))

	warnings, errs := utilnet.ParseWarningHeaders(header.Values("Warning"))
	if len(errs) > 0 || len(warnings) != maxNotes+1 || !strings.Contains(warnings[maxNotes].Text, "92 more") {
		t.Fatalf("got %v, %v", warnings, errs)
	}
	if text := warnings[0].Text; strings.ContainsAny(text, "\r\n\x1b") || len(text) > 2*maxNoteLength+50 || !strings.Contains(text, `Set-Cookie: "x"`) {
		t.Errorf("got %q", text)
	}
}

func FuzzWarningsStayOneHeader(f *testing.F) {
	f.Add("a\r\nSet-Cookie: b\x1b[2J\"\\\xff\u202e")
	f.Add(strings.Repeat("é", maxWarningLength))
	f.Fuzz(func(t *testing.T, text string) {
		header := http.Header{}
		Warn(header, text)
		warnings, errs := utilnet.ParseWarningHeaders(header.Values("Warning"))
		if len(errs) > 0 || len(warnings) != 1 || strings.ContainsAny(warnings[0].Text, "\r\n\x1b") {
			t.Errorf("got %+v, %v", warnings, errs)
		}
	})
}
