package measure

import (
	"compress/gzip"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestPercentilesUseTheNearestRankAndCountFailures(t *testing.T) {
	series := Series{Elapsed: 2 * time.Second}
	series.Add(time.Minute, errors.New("timeout"))
	for i := 99; i > 0; i-- {
		series.Add(time.Duration(i), nil)
	}
	for p, want := range map[float64]time.Duration{0: 1, 50: 50, 99: 99, 100: time.Minute} {
		if got := series.Percentile(p); got != want {
			t.Errorf("percentile %v = %v, want %v", p, got, want)
		}
	}
	if got := series.PerSecond(); got != 49.5 {
		t.Errorf("rate = %v, want 49.5: a failure is no throughput", got)
	}
}

func serve(t *testing.T, handler http.HandlerFunc) Target {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	return Target{url: server.URL, tls: server.Client().Transport.(*http.Transport).TLSClientConfig}
}

func TestEachReaderHasItsOwnHTTP2ConnectionAndRefusalsFail(t *testing.T) {
	var mu sync.Mutex
	peers := map[string]string{}
	target := serve(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		peers[r.RemoteAddr] = r.Proto
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	stop := make(chan struct{})
	close(stop)
	series := Readers{Target: target, Request: V2(), Clients: 3}.Until(t.Context(), stop)
	if series.Failed != 3 || len(peers) != 3 {
		t.Errorf("%d failures over %d connections, want 3 over 3", series.Failed, len(peers))
	}
	for peer, protocol := range peers {
		if protocol != "HTTP/2.0" {
			t.Errorf("%s spoke %s", peer, protocol)
		}
	}
}

func TestFetchReportsTheCompressedSizeAndTheInflatedBody(t *testing.T) {
	body := strings.Repeat("schema", 1000)
	client := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		deflater := gzip.NewWriter(w)
		defer deflater.Close()
		_, _ = deflater.Write([]byte(body))
	}).NewClient()
	defer client.Close()
	reply, err := client.Fetch(t.Context(), V2())
	if err != nil {
		t.Fatal(err)
	}
	if string(reply.Body) != body || reply.WireBytes == 0 || reply.WireBytes > len(body)/10 {
		t.Errorf("got %d bytes from %d on the wire", len(reply.Body), reply.WireBytes)
	}
}
