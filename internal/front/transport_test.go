package front

import (
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
)

func TestAWriteWithAnUnknownOutcomeIsNeverRepeated(t *testing.T) {
	// Only over HTTP/1.1 does net/http repeat a request after a connection has dropped.
	var writes atomic.Int32
	upstream := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Header.Get("Idempotency-Key") == "k" {
			writes.Add(1)
			_, _ = io.Copy(io.Discard, r.Body)
			panic(http.ErrAbortHandler)
		}
	}))
	defer upstream.Close()
	transport := NewTLSTransport(upstream.Client().Transport.(*http.Transport).TLSClientConfig, nil)
	defer transport.Close()
	for _, body := range []io.Reader{nil, io.MultiReader(strings.NewReader("{}"))} {
		writes.Store(0)
		var err error
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			r, _ := http.NewRequestWithContext(t.Context(), method, upstream.URL, nil)
			if r.Header.Set("Idempotency-Key", "k"); method == http.MethodPost && body != nil {
				r.Body = io.NopCloser(body)
			}
			var reply *http.Response
			if reply, err = transport.RoundTrip(r); err == nil {
				reply.Body.Close()
			}
		}
		if err == nil || writes.Load() != 1 {
			t.Errorf("upstream saw %d writes, and the error is %v", writes.Load(), err)
		}
	}
}

func TestAClusterThatIsStoppedLeavesNothingRunning(t *testing.T) {
	upstream := httptest.NewUnstartedServer(http.HandlerFunc(numbers))
	upstream.EnableHTTP2 = true
	upstream.StartTLS()
	defer upstream.Close()
	server, _ := url.Parse(upstream.URL)
	trust := &tls.Config{RootCAs: upstream.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())

	for range 20 {
		transport := NewTLSTransport(trust, nil)
		handler := NewHandler(Config{Server: server, Transport: transport, Guarded: transport, Metrics: prometheus.NewRegistry()})
		recorder := httptest.NewRecorder()
		handler.forwarder.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/api?lines=1", nil))
		// This one is still open when the cluster stops.
		r, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, upstream.URL+"?watch", nil)
		watch, err := transport.RoundTrip(r)
		if err != nil || recorder.Code != http.StatusOK {
			t.Fatalf("got %d and %v", recorder.Code, err)
		}
		handler.EndWatches()
		transport.Close()
		if _, err := io.ReadAll(watch.Body); err == nil {
			t.Error("the watch does not look cut")
		}
		watch.Body.Close()
	}
}
