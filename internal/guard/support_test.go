package guard

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/budget"
	"breakwater.dev/breakwater/internal/status"
)

// Every test runs behind a path prefix, as on a cluster that is reached through Rancher.
const prefix = "/k8s/clusters/c-1"

func mediaTypes() []string {
	return []string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf, runtime.ContentTypeCBOR}
}

func testConfig() Config {
	return Config{PathPrefix: prefix + "/", Metrics: prometheus.NewRegistry(), Log: klog.Logger{}}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRequest(t testing.TB, method, path, body string, headers ...string) *http.Request {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, "https://upstream.test"+prefix+path, strings.NewReader(body))
	must(t, err)
	req.Header.Set("Authorization", "Bearer caller")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	return req
}

// outcome is a reply that has been read.
type outcome struct {
	code   int
	header http.Header
	body   string
}

func (o outcome) warnings() string { return strings.Join(o.header.Values("Warning"), "\n") }

func send(t testing.TB, transport http.RoundTripper, req *http.Request) outcome {
	t.Helper()
	resp, err := transport.RoundTrip(req)
	must(t, err)
	defer resp.Body.Close()
	return outcome{resp.StatusCode, resp.Header, readAll(t, resp.Body)}
}

func readAll(t testing.TB, body io.Reader) string {
	t.Helper()
	if body == nil {
		return ""
	}
	data, err := io.ReadAll(body)
	must(t, err)
	return string(data)
}

func encode(t testing.TB, mediaType string, object runtime.Object) []byte {
	t.Helper()
	data, err := runtime.Encode(serializerFor(mediaType), object)
	must(t, err)
	return data
}

func gzipped(t testing.TB, data []byte) []byte {
	t.Helper()
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := writer.Write(data)
	must(t, err)
	must(t, writer.Close())
	return packed.Bytes()
}

func okReply(req *http.Request) (*http.Response, error) {
	return statusReply(req, metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusOK})
}

func statusReply(req *http.Request, answer metav1.Status) (*http.Response, error) {
	return status.Reply(req, answer), nil
}

// withBudget gives a request's client room bytes of memory.
func withBudget(req *http.Request, room int64) (*http.Request, *budget.Pool) {
	pool := budget.NewPool(room)
	return req.WithContext(budget.With(req.Context(), pool)), pool
}
