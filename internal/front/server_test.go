package front

import (
	"bufio"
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
}

const plenty = 1 << 30

func startFront(t testing.TB, open, buffers int64, upstream http.HandlerFunc) *testFront {
	return startFrontWith(t, open, buffers, upstream, func(forwarder http.Handler) http.Handler { return forwarder })
}

func startFrontWith(t testing.TB, open, buffers int64, upstream http.HandlerFunc, wrap func(forwarder http.Handler) http.Handler) *testFront {
	f := &testFront{t: t, upstream: httptest.NewUnstartedServer(upstream)}
	f.upstream.EnableHTTP2 = true
	f.upstream.StartTLS()
	t.Cleanup(f.upstream.Close)
	f.trust = &tls.Config{RootCAs: f.upstream.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	f.transport = NewTLSTransport(f.trust, nil)
	t.Cleanup(f.transport.Close)

	server, _ := url.Parse(f.upstream.URL)
	config := Config{Server: server, Transport: f.transport, Guarded: f.transport, Metrics: prometheus.NewRegistry()}
	f.Server = NewServer(klog.NewContext(t.Context(), klog.Logger{}), wrap(NewHandler(config).forwarder),
		func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &f.upstream.TLS.Certificates[0], nil })
	f.budget = newMemoryBudget(klog.Logger{}, open, buffers)
	f.http.TLSConfig.Certificates = f.upstream.TLS.Certificates
	f.http.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		client := asClientConn(conn)
		if f.lastConn.Store(client); f.unbatched.Load() {
			client.out = client.Conn
		}
		return withClientConn(ctx, conn)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	f.address = listener.Addr().String()
	go func() { _ = f.Serve(listener) }()
	t.Cleanup(func() {
		f.http.Close()
		f.eventually("all memory is given back", func() bool { return f.budget.open.Used()+f.budget.buffers.Used() == 0 })
	})
	return f
}

func (f *testFront) eventually(what string, condition func() bool) {
	f.t.Helper()
	err := wait.PollUntilContextTimeout(context.Background(), 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return condition(), nil })
	if err != nil {
		f.t.Fatalf("waiting until %s: %d bytes are open and %d buffered", what, f.budget.open.Used(), f.budget.buffers.Used())
	}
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

func TestUpstreamsAnswerDoesNotWaitForAStalledBody(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		f := startFront(t, plenty, plenty, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", http.StatusUnauthorized) })
		if got := f.client("ann", http2).answer(http.MethodPost, "/api", stalledBody(t, 10)); got != "401  no\n" {
			t.Errorf("got %q", got)
		}
	})
}

func TestStalledUploadsAreRefusedAndOthersAreServed(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		const uploads, room = 20, 4 << 20
		var completed atomic.Int32
		f := startFront(t, plenty, room, func(w http.ResponseWriter, r *http.Request) {
			if n, err := io.Copy(io.Discard, r.Body); err == nil {
				completed.Add(1)
				fmt.Fprint(w, n)
			}
		})
		hog, answers := f.client("hog", http2), make(chan string, uploads)
		for range uploads {
			go func() { answers <- hog.answer(http.MethodPost, "/api", stalledBody(t, 1000)) }()
		}
		for range uploads - room/slowUploadCost {
			if got := <-answers; !isBudgetRefusal(got) {
				t.Fatalf("a stalled upload got %q", got)
			}
		}
		got := f.client("ann", http2).answer(http.MethodPost, "/api", bytes.NewReader(make([]byte, 500_000)))
		if got != "200  500000" || completed.Load() != 1 {
			t.Errorf("another caller got %q, and upstream has %d whole bodies", got, completed.Load())
		}
	})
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

func TestAClientThatLagsLosesNothingWhileThereIsRoom(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		const lines = 20_000 // This is more than the kernel buffers.
		f := startFront(t, plenty, plenty, numbers)
		body := f.client("ann", http2).open(fmt.Sprint("/api?lines=", lines))
		f.eventually("the backlog and the window are charged", func() bool { return f.budget.buffers.Used() >= maxBacklog+replyWindow })
		if err := readNumbers(t, body, lines); err != nil {
			t.Fatal(err)
		}
		if n, err := body.Read(make([]byte, 1)); n != 0 || err != io.EOF {
			t.Errorf("the reply ended with %d bytes and %v", n, err)
		}
	})
}

func TestStalledWatchesAreCutAndOthersGoOn(t *testing.T) {
	const watches, lines, room = 8, 3000, 4 << 20
	var ended atomic.Int32
	f := startFront(t, plenty, room, func(w http.ResponseWriter, r *http.Request) {
		defer ended.Add(1)
		numbers(w, r)
	})
	// This caller lags too, but by little, and is charged for no more.
	modest := f.client("ann", true).open("/api?watch&lines=100")
	f.eventually("the short backlog is charged", func() bool { return f.budget.buffers.Used() > 0 })
	hog := f.client("hog", true)
	var stalled []io.Reader
	for range watches {
		stalled = append(stalled, hog.open(fmt.Sprint("/api?watch&lines=", lines)))
	}
	const fit = room / (maxBacklog + replyWindow)
	f.eventually("the watches that do not fit have ended", func() bool { return ended.Load() >= watches-fit })

	if err := readNumbers(t, modest, 100); err != nil {
		t.Errorf("the other caller's watch: %v", err)
	}
	cut := 0
	for _, body := range stalled {
		if err := readNumbers(t, body, lines); err != nil {
			if cut++; !strings.Contains(err.Error(), "stream error") {
				t.Errorf("a cut watch must look cut, and ended with %v", err)
			}
		}
	}
	if cut < watches-fit || cut == watches {
		t.Errorf("%d of %d watches were cut", cut, watches)
	}
}

func TestUnfinishedHeadersAreCutAndLargeOnesAreServed(t *testing.T) {
	const connections, room = 20, 24 << 20
	f := startFront(t, plenty, room, countBody)
	closed := make(chan struct{}, connections)
	for range connections {
		conn, err := tls.Dial("tcp", f.address, f.trust)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		// The front may hang up before all is written.
		_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: front\r\nPadding: "+strings.Repeat("x", 500_000))
		go func() {
			_, _ = bufio.NewReader(conn).ReadByte()
			closed <- struct{}{}
		}()
	}
	const fit = room / (500_000 * headerExpansion)
	f.eventually("the connections that do not fit are closed", func() bool { return len(closed) >= connections-fit })
	for _, http2 := range []bool{false, true} {
		if got := f.client("ann", http2).answer(http.MethodGet, "/api", nil, "Impersonate-Group", strings.Repeat("g", 100_000)); got != "200  0" {
			t.Errorf("another caller got %q", got)
		}
	}
}

func TestTheCallerWithTheMostOpenRequestsIsRefusedAnother(t *testing.T) {
	f := startFront(t, 1<<20, plenty, numbers)
	hog := f.client("hog", true)
	for opened := 0; ; opened++ {
		reply, err := hog.send(http.MethodGet, "/api?watch", nil)
		if err != nil || opened > 100 {
			t.Fatalf("watch %d: %v", opened, err)
		}
		defer reply.Body.Close()
		if reply.StatusCode != http.StatusOK {
			break
		}
	}
	if got := hog.answer(http.MethodGet, "/api", nil); !isBudgetRefusal(got) {
		t.Errorf("that caller got %q", got)
	}
	if got := f.client("ann", true).answer(http.MethodGet, "/api", nil); got != "200  " {
		t.Errorf("another caller got %q", got)
	}
}

func TestIdleConnectionsMakeWayForNewOnes(t *testing.T) {
	f := startFront(t, 10*connectionCost, plenty, countBody)
	for range 30 {
		conn, err := net.Dial("tcp", f.address)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
	}
	if got := f.client("ann", true).answer(http.MethodGet, "/api", nil); got != "200  0" {
		t.Errorf("got %q", got)
	}
}

func TestLongTrafficLeavesNoChargeOnItsConnection(t *testing.T) {
	const lines = 3000
	var sent atomic.Bool
	f := startFront(t, plenty, plenty, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		numbers(w, r)
		sent.Store(r.Method == http.MethodGet)
	})
	ann := f.client("ann", true)
	ann.transport.HTTP2 = nil // With client-go's window, the client takes all of the reply before it acknowledges any.
	if got := ann.answer(http.MethodPost, "/api", bytes.NewReader(make([]byte, 3<<20))); got != "200  " {
		t.Fatalf("got %q", got)
	}
	list := ann.open(fmt.Sprint("/api?lines=", lines))
	f.eventually("the reply is sent", func() bool { return sent.Load() && f.budget.open.Used() == connectionCost })
	if err := readNumbers(t, list, lines); err != nil {
		t.Fatal(err)
	}
	f.eventually("the acknowledgements have come", func() bool {
		conn := f.lastConn.Load()
		conn.mu.Lock()
		defer conn.mu.Unlock()
		return conn.acknowledgements+4*freeUnhandled < lines*1000/64
	})
	if used := f.budget.buffers.Used(); used != 0 {
		t.Errorf("an idle connection is charged %d bytes", used)
	}
}

func TestAnotherPortSharesTheBudget(t *testing.T) {
	f := startFront(t, plenty, 100_000, countBody)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	other := &http.Server{Handler: http.NotFoundHandler(), ReadHeaderTimeout: time.Hour}
	go func() { _ = f.ServeBeside(other, listener) }()
	defer other.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	f.eventually("the connection is charged", func() bool { return f.budget.open.Used() == connectionCost })
	_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nPadding: "+strings.Repeat("x", 20_000)) // The front may hang up before all is written.
	f.eventually("the connection is closed", func() bool { return f.budget.open.Used() == 0 })
}

func TestATunnelIsChargedOnce(t *testing.T) {
	f := startFront(t, plenty, 2<<20, countBody)
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	tunnels := NewTunnels(port, onlyTarget(f.address))
	defer tunnels.Close()
	go func() { _ = tunnels.Serve(f.Server) }()
	go func() { _ = f.Serve(tunnels) }()

	ann := f.client("ann", true)
	ann.transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: port.Addr().String()})
	// If the CONNECT port still took these bytes for headers, they would not fit.
	if got := ann.answer(http.MethodPost, "/api", bytes.NewReader(make([]byte, 500_000))); got != "200  500000" {
		t.Fatalf("got %q", got)
	}
	if target := f.lastConn.Load().LocalAddr().String(); target != f.address {
		t.Errorf("the tunnel leads to %s", target)
	}
	f.eventually("one connection is charged", func() bool { return f.budget.open.Used() == connectionCost })
}
