package front

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/klog/v2"
)

// testFront is a Server that forwards everything to a fake API server, on loopback.
type testFront struct {
	*Server
	t         testing.TB
	address   string
	trust     *tls.Config
	transport *Transport
	upstream  *httptest.Server
	// unbatched makes new connections write straight through.
	unbatched atomic.Bool
	lastConn  atomic.Pointer[clientConn]
	// dials counts the connections to upstream, and lost the clients that a full pool has cost something.
	dials, lost atomic.Int32
	// Connections up to this number carry nothing more.
	forgotten atomic.Int32
}

const plenty = 1 << 30

func startFront(t testing.TB, room, buffers int64, upstream http.HandlerFunc) *testFront {
	return startFrontWith(t, room, buffers, upstream, func(forwarder http.Handler) http.Handler { return forwarder })
}

func startFrontWith(t testing.TB, room, buffers int64, upstream http.HandlerFunc, wrap func(forwarder http.Handler) http.Handler) *testFront {
	f := &testFront{t: t, upstream: httptest.NewUnstartedServer(upstream)}
	f.upstream.EnableHTTP2 = true
	f.upstream.StartTLS()
	t.Cleanup(f.upstream.Close)
	f.trust = &tls.Config{RootCAs: f.upstream.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	f.transport = NewTLSTransport(f.trust, nil)
	f.transport.dialer = connrotation.NewDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return forgettableConn{conn, f.dials.Add(1), &f.forgotten}, err
	})
	t.Cleanup(f.transport.Close)

	server, _ := url.Parse(f.upstream.URL)
	config := Config{Server: server, Transport: f.transport, Guarded: f.transport, Metrics: prometheus.NewRegistry()}
	f.Server = NewServer(klog.NewContext(t.Context(), klog.Logger{}), wrap(NewHandler(config).forwarder),
		func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &f.upstream.TLS.Certificates[0], nil })
	m := newMemory(klog.Logger{}, room, buffers)
	m.watches.measure = func() (int64, uint64) { return 0, 0 }
	count := func(string) { f.lost.Add(1) }
	m.watches.short, m.replies.short, m.bodies.short, m.door.short, f.memory = count, count, count, count, m
	f.http.TLSConfig.Certificates = f.upstream.TLS.Certificates
	f.http.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		client := asClientConn(conn)
		if f.lastConn.Store(client); f.unbatched.Load() {
			client.out = client.Conn
		}
		return context.WithValue(ctx, clientKey{}, client)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	f.address = listener.Addr().String()
	go func() { _ = f.Serve(listener) }()
	t.Cleanup(func() {
		f.http.Close()
		f.eventually("all memory is given back", func() bool {
			return m.watches.report().Watches == 0 && m.bodies.Used()+m.door.Used() == 0 && m.replies.Used() < flowShare
		})
	})
	return f
}

func (f *testFront) eventually(what string, condition func() bool) {
	f.t.Helper()
	err := wait.PollUntilContextTimeout(context.Background(), 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return condition(), nil })
	if err != nil {
		f.t.Fatalf("waiting until %s: %+v; %d bytes of replies, %d of bodies, %d at the door", what, f.Capacity(), f.memory.replies.Used(), f.memory.bodies.Used(), f.memory.door.Used())
	}
}

type forgettableConn struct {
	net.Conn
	number    int32
	forgotten *atomic.Int32
}

func (c forgettableConn) Write(p []byte) (int, error) {
	if c.number <= c.forgotten.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// testClient is one caller with connections of its own.
type testClient struct {
	front     *testFront
	token     string
	transport *http.Transport
}

func (f *testFront) client(token string, http2 bool) *testClient {
	transport := &http.Transport{TLSClientConfig: f.trust.Clone(), Protocols: &http.Protocols{}, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}}
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetHTTP2(http2)
	f.t.Cleanup(transport.CloseIdleConnections)
	return &testClient{f, token, transport}
}

func (c *testClient) send(method, path string, body io.Reader, headers ...string) (*http.Response, error) {
	r, err := http.NewRequestWithContext(c.front.t.Context(), method, "https://"+c.front.address+path, body)
	if err != nil {
		return nil, err
	}
	r.Header.Set("Authorization", "Bearer "+c.token)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return c.transport.RoundTrip(r)
}

// open returns the body of a 200.
func (c *testClient) open(path string) io.Reader {
	c.front.t.Helper()
	reply, err := c.send(http.MethodGet, path, nil)
	if err != nil || reply.StatusCode != http.StatusOK {
		c.front.t.Fatalf("GET %s: %v, %v", path, reply, err)
	}
	c.front.t.Cleanup(func() { reply.Body.Close() })
	return reply.Body
}

// answer returns a reply's code, its Retry-After and its body as one text, or the error.
func (c *testClient) answer(method, path string, body io.Reader, headers ...string) string {
	reply, err := c.send(method, path, body, headers...)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return fmt.Sprintf("%d %s %s", reply.StatusCode, reply.Header.Get("Retry-After"), text)
}

func isBudgetRefusal(answer string) bool {
	return strings.HasPrefix(answer, "429 1 ") && strings.Contains(answer, `"kind":"Status"`) && strings.Contains(answer, "Breakwater: its memory")
}

// stalledBody gives size bytes, and then nothing until the test ends.
func stalledBody(t *testing.T, size int) io.Reader {
	reader, writer := io.Pipe()
	go func() { _, _ = writer.Write(make([]byte, size)) }()
	context.AfterFunc(t.Context(), func() { writer.CloseWithError(context.Canceled) })
	return reader
}

func eachProtocol(t *testing.T, test func(t *testing.T, http2 bool)) {
	for name, http2 := range map[string]bool{"HTTP/1.1": false, "HTTP/2": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, http2)
		})
	}
}

func countBody(w http.ResponseWriter, r *http.Request) {
	if n, err := io.Copy(io.Discard, r.Body); err == nil {
		fmt.Fprint(w, n)
	}
}

// numbers writes the lines 0, 1, 2 and so on, as many as the parameter "lines" says, and keeps a watch open.
func numbers(w http.ResponseWriter, r *http.Request) {
	var lines int
	_, _ = fmt.Sscan(r.URL.Query().Get("lines"), &lines)
	for i := 0; i < lines && r.Context().Err() == nil; i++ {
		fmt.Fprintf(w, "%999d\n", i)
	}
	if _ = http.NewResponseController(w).Flush(); r.URL.Query().Has("watch") {
		<-r.Context().Done()
	}
}

// readNumbers fails the test if a line is out of place, and returns the error that came before the last line.
func readNumbers(t *testing.T, body io.Reader, lines int) error {
	t.Helper()
	line := make([]byte, 1000)
	for i := range lines {
		if _, err := io.ReadFull(body, line); err != nil {
			return err
		}
		if got := string(bytes.TrimSpace(line)); got != fmt.Sprint(i) {
			t.Fatalf("line %d is %q", i, got)
		}
	}
	return nil
}
