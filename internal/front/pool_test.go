package front

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/util/connrotation"
)

// address answers with the address of the connection that a request came on.
func address(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	fmt.Fprint(w, r.RemoteAddr)
	if r.URL.Query().Has("watch") {
		numbers(w, r)
	}
}

func (c *testClient) connection() string {
	return c.answer(http.MethodPost, "/api", strings.NewReader("{}"))
}

// own makes a request as Breakwater does.
func (f *testFront) own(path string) io.Reader {
	r, _ := http.NewRequestWithContext(f.t.Context(), http.MethodGet, f.upstream.URL+path, nil)
	reply, err := f.transport.RoundTrip(r)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { reply.Body.Close() })
	return reply.Body
}

func (f *testFront) ownConnection() string {
	text, _ := io.ReadAll(f.own("/api"))
	return string(text)
}

// setAge makes the open connections to upstream seem this old. Below zero, they stay young however slow the machine is.
func (f *testFront) setAge(age time.Duration) {
	f.transport.mu.Lock()
	defer f.transport.mu.Unlock()
	for _, c := range f.transport.conns {
		c.born = time.Now().Add(-age)
	}
	f.transport.lastArrival = time.Time{}
}

func TestConnectionsFollowTheClients(t *testing.T) {
	f := startFront(t, plenty, plenty, address)
	ann := f.client("ann", true)
	first, own := ann.connection(), f.ownConnection()
	f.setAge(-time.Hour)
	f.transport.conns[0].dialTime = time.Minute // This is how long its ping may take.
	if got := f.client("ann", true).connection(); got != first {
		t.Errorf("a new client did not share a young connection: %q and %q", got, first)
	}
	if got := f.client("bob", true).connection(); got == first || !strings.HasPrefix(got, "200") {
		t.Errorf("another token got %q, beside %q", got, first)
	}

	f.setAge(time.Hour)
	if ann.connection() != first || f.ownConnection() != own {
		t.Error("an old client, or Breakwater, left its connection though no client has come")
	}
	if got := f.client("ann", true).connection(); got == first || !strings.HasPrefix(got, "200") || f.ownConnection() == own {
		t.Errorf("an old connection served a new client, which got %q, or Breakwater after it", got)
	}
}

func TestAConnectionThatNoOneMayTakeDoesNotLinger(t *testing.T) {
	f := startFront(t, plenty, plenty, address)
	f.own("/api").(io.Closer).Close()
	f.setAge(time.Hour)
	unused := f.transport.conns[0]
	f.client("ann", true).connection()
	f.transport.mu.Lock()
	defer f.transport.mu.Unlock()
	if unused.shared {
		t.Error("it is kept, though a client has come since")
	}
}

func TestNoOneInheritsADeadConnection(t *testing.T) {
	t.Parallel()
	f := startFront(t, plenty, plenty, address)
	f.client("ann", true).connection()
	ownWatch := f.own("/api?watch")
	f.setAge(-time.Hour)
	f.transport.conns[1].born = time.Now()
	f.forgotten.Store(f.dials.Load())

	if got := f.client("ann", true).connection(); !strings.HasPrefix(got, "200") || f.ownConnection() == "" {
		t.Errorf("a new client's write got %q", got)
	}
	// HTTP/2's own pings would end it with another error.
	if _, err := io.ReadAll(ownWatch); !errors.Is(err, context.Canceled) {
		t.Errorf("Breakwater's watch ended with %v", err)
	}
}

func TestAHerdOfWatchesDialsOnlyTheConnectionsThatItFills(t *testing.T) {
	const watches, streams = 600, 250 // The second is net/http's default.
	f := startFront(t, plenty, plenty, numbers)
	ann := f.client("ann", true)
	ann.answer(http.MethodGet, "/api", nil)
	f.upstream.CloseClientConnections()
	f.eventually("the connection is lost", func() bool { return f.lastConn.Load().upstream.Load().Err() != nil })
	var herd sync.WaitGroup
	for range watches {
		herd.Go(func() { ann.open("/api?watch") })
	}
	// A new connection takes only 100 until the server has named its limit.
	if herd.Wait(); f.dials.Load() < 2+watches/streams || f.dials.Load() > 12 {
		t.Errorf("%d connections were made", f.dials.Load())
	}
}

func TestWritesSurviveTheRetirementOfTheirConnection(t *testing.T) {
	const writers, writes = 8, 50
	var seen atomic.Int32
	f := startFront(t, plenty, plenty, func(w http.ResponseWriter, r *http.Request) {
		if seen.Add(1)%20 == 0 {
			w.Header().Set("Connection", "close") // This sends GOAWAY.
		}
		countBody(w, r)
	})
	ann := f.client("ann", true)
	var all sync.WaitGroup
	for range writers {
		all.Go(func() {
			for range writes {
				if got := ann.answer(http.MethodPost, "/api", strings.NewReader("{}")); got != "200  2" {
					t.Errorf("got %q", got)
				}
			}
		})
	}
	if all.Wait(); seen.Load() != writers*writes || f.dials.Load() < 5 {
		t.Errorf("upstream saw %d writes, on %d connections", seen.Load(), f.dials.Load())
	}
}

func TestAnUpstreamWithoutHTTP2GetsAConnectionForEachOpenRequest(t *testing.T) {
	for name, start := range map[string]func(http.Handler) *httptest.Server{"TLS": httptest.NewTLSServer, "plain": httptest.NewServer} {
		t.Run(name, func(t *testing.T) {
			upstream := start(http.HandlerFunc(address))
			t.Cleanup(upstream.Close)
			f := &testFront{t: t, upstream: upstream, transport: NewTLSTransport(upstream.Client().Transport.(*http.Transport).TLSClientConfig, nil)}
			t.Cleanup(f.transport.Close)
			for range 20 {
				f.own("/api?watch")
			}
			if first := f.ownConnection(); first == "" || f.ownConnection() != first {
				t.Error("an idle connection was not used again")
			}
		})
	}
}

func TestASilentServerFailsRequestsAtOnceAndIsSeldomDialled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const directTimeout, rate, seconds = 10 * time.Second, 60, 60
		var dials atomic.Int32
		var back atomic.Bool
		transport := NewTLSTransport(&tls.Config{}, func(*http.Request) (*url.URL, error) { return nil, nil })
		transport.dialer = connrotation.NewDialer(func(context.Context, string, string) (net.Conn, error) {
			if dials.Add(1); !back.Load() {
				time.Sleep(30 * time.Second)
				return nil, errors.New("timeout")
			}
			near, far := net.Pipe()
			go func() {
				_, _ = far.Read(make([]byte, 4096))
				_, _ = io.WriteString(far, "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
			}()
			return near, nil
		})
		ask := func() (time.Duration, error) {
			started := time.Now()
			r, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://silent.test/api", nil)
			reply, err := transport.RoundTrip(r)
			if err == nil {
				reply.Body.Close()
			}
			return time.Since(started), err
		}
		check, _ := ask()
		if forward, err := ask(); !errors.As(err, &ConnectError{}) || check+forward >= directTimeout {
			t.Errorf("an access check and a forward took %v and %v: %v", check, forward, err)
		}
		var waited time.Duration
		for range rate * seconds {
			took, _ := ask()
			waited += took
			time.Sleep(time.Second / rate)
		}
		if waited > seconds*time.Second/3 || dials.Load() > seconds/3 {
			t.Errorf("requests waited for %v in all, and made %d dials", waited, dials.Load())
		}
		back.Store(true)
		time.Sleep(redialPause)
		if _, err := ask(); err != nil {
			t.Errorf("after it came back: %v", err)
		}
		transport.Close()
		time.Sleep(time.Minute)
	})
}
