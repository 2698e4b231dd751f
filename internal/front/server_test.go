package front

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"breakwater.dev/breakwater/internal/fleetstatus"
)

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
		const uploads, fit = 20, callerShare / (uploadCost + uploadWindow)
		var completed atomic.Int32
		f := startFront(t, plenty, 2<<20, func(w http.ResponseWriter, r *http.Request) {
			if n, err := io.Copy(io.Discard, r.Body); err == nil && r.Method == http.MethodPost {
				completed.Add(1)
				fmt.Fprint(w, n)
			}
		})
		hog, answers := f.client("hog", http2), make(chan string, uploads)
		hog.answer(http.MethodGet, "/api", nil)
		for range uploads {
			go func() { answers <- hog.answer(http.MethodPost, "/api", stalledBody(t, 1000)) }()
		}
		for range uploads - fit {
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

// On a busy machine a test's own reads could look stalled. The test of stalls moves their clock instead.
func init() { stallTimeout = time.Hour }

func TestClientsThatLagAreSlowedAndLoseNothing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		const lists, lines, room = 6, 12_000, 2 << 20 // A list is more than the kernel buffers.
		f := startFront(t, plenty, room, numbers)
		var bodies []io.Reader
		for i := range lists {
			bodies = append(bodies, f.client(fmt.Sprint("cluster-", i), http2).open(fmt.Sprint("/api?lines=", lines)))
		}
		f.eventually("the pool is full", f.memory.replies.Full)
		if err := readNumbers(t, f.client("ann", http2).open(fmt.Sprint("/api?lines=", lines)), lines); err != nil {
			t.Errorf("a client that keeps up: %v", err)
		}
		// Each reply's window alone would take more.
		if used := f.memory.replies.Used(); used > room+lists*8*flowShare {
			t.Errorf("%d bytes are held", used)
		}
		for _, body := range bodies {
			if err := readNumbers(t, body, lines); err != nil {
				t.Fatal(err)
			}
			if n, err := body.Read(make([]byte, 1)); n != 0 || err != io.EOF {
				t.Errorf("the reply ended with %d bytes and %v", n, err)
			}
		}
	})
}

func TestOnlyAReplyThatIsLongStalledIsCutAndItLooksCut(t *testing.T) {
	t.Parallel()
	const lines = 3000
	f := startFront(t, plenty, 1<<20, numbers)
	ann := f.client("ann", true)
	idle, stalled := ann.open("/api?watch&lines=10"), ann.open(fmt.Sprint("/api?watch&lines=", lines))
	flow := f.lastConn.Load().upstream.Load().flow
	f.eventually("the reply is cut, once it has stalled for long", func() bool {
		flow.mu.Lock()
		defer flow.mu.Unlock()
		if flow.memory.Full() && len(flow.behind) == 1 {
			for body := range flow.behind {
				flow.behind[body] = time.Now().Add(-stallTimeout)
			}
		}
		return f.lost.Load() > 0
	})
	f.eventually("its memory is free", func() bool { return !f.memory.replies.Full() })
	if err := readNumbers(t, stalled, lines); err == nil || !strings.Contains(err.Error(), "stream error") {
		t.Errorf("a cut watch must look cut, and ended with %v", err)
	}
	f.eventually("the other watch alone is open", func() bool { return f.Capacity().Watches == 1 })
	if err := readNumbers(t, idle, 10); err != nil || f.lost.Load() != 1 {
		t.Errorf("the other watch got %v, and %d were cut", err, f.lost.Load())
	}
}

func TestPastItsCapacityOnlyNewWatchesWait(t *testing.T) {
	t.Parallel()
	const fit = 8
	f := startFront(t, fit*fleetstatus.WatchBytes, plenty, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			countBody(w, r)
		}
		numbers(w, r)
	})
	ann := f.client("ann", true)
	var running []io.Reader
	for range fit {
		running = append(running, ann.open("/api?watch&lines=1"))
	}
	late := make(chan error)
	go func() {
		reply, err := ann.send(http.MethodGet, "/api?watch&lines=1", nil)
		if err == nil {
			defer reply.Body.Close()
			_, err = io.ReadFull(reply.Body, make([]byte, 1000))
		}
		late <- err
	}()
	f.eventually("one more waits, and is counted", func() bool { return f.Capacity().Waiting == 1 && f.lost.Load() == 1 })
	if read, write := ann.answer(http.MethodGet, "/api", nil), ann.answer(http.MethodPost, "/api", strings.NewReader("{}")); read != "200  " || write != "200  2" {
		t.Errorf("a read got %q, and a write %q", read, write)
	}
	if c := f.Capacity(); c.Watches != fit || c.Headroom() != 0 {
		t.Errorf("the replica reports %+v", c)
	}
	running[0].(io.Closer).Close()
	if err := <-late; err != nil {
		t.Errorf("once there was room, the watch got %v", err)
	}
}

func TestAWatchPassesEventsOfAnySizeOnAtOnce(t *testing.T) {
	sizes := make(chan int)
	f := startFront(t, plenty, plenty, func(w http.ResponseWriter, _ *http.Request) {
		for size := 0; size >= 0; size = <-sizes {
			_, _ = w.Write(make([]byte, size))
			_ = http.NewResponseController(w).Flush()
		}
	})
	events := f.client("ann", true).open("/api?watch")
	for _, size := range []int{1, 4 << 10, 32 << 10, 4<<10 + 1, 1 << 20, 2} {
		sizes <- size
		if _, err := io.ReadFull(events, make([]byte, size)); err != nil {
			t.Fatal(err)
		}
	}
	sizes <- -1
	if rest, err := io.ReadAll(events); err != nil || len(rest) > 0 {
		t.Errorf("a watch that upstream ended gave %d more bytes and %v", len(rest), err)
	}
}

func TestUnfinishedHeadersAreCutAndLargeOnesAreServed(t *testing.T) {
	for name, first := range map[string]string{"at once": "", "after a request that was granted": "GET /api HTTP/1.1\r\nHost: front\r\n\r\n"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const connections, room = 20, 24 << 20
			f := startFront(t, plenty, room, countBody)
			for range connections {
				conn, err := tls.Dial("tcp", f.address, f.trust)
				if err != nil {
					t.Fatal(err)
				}
				defer conn.Close()
				go func() {
					if _, _ = io.WriteString(conn, first); first != "" {
						_, _ = bufio.NewReader(conn).ReadByte()
						time.Sleep(100 * time.Millisecond) // Bytes that come before the server is idle are not counted.
					}
					// The front may hang up before all is written.
					_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: front\r\nPadding: "+strings.Repeat("x", 500_000))
				}()
			}
			f.eventually("connections that do not fit are closed", func() bool {
				if used := f.memory.door.Used(); used > room+connections*4*modestCost {
					t.Fatalf("strangers hold %d bytes", used)
				}
				return f.lost.Load() >= connections/2
			})
			for _, http2 := range []bool{false, true} {
				if got := f.client("ann", http2).answer(http.MethodGet, "/api", nil, "Impersonate-Group", strings.Repeat("g", 50_000)); got != "200  0" {
					t.Errorf("another caller got %q", got)
				}
			}
		})
	}
}

func TestStrangersMakeWayButNotOneWhoseWriteIsUnderWay(t *testing.T) {
	arrived, finish := make(chan struct{}), make(chan struct{})
	f := startFront(t, plenty, plenty, func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			close(arrived)
			<-finish
		}
	})
	write, door := make(chan string), f.memory.door
	go func() { write <- f.client("bob", true).answer(http.MethodPost, "/api", nil) }()
	<-arrived
	for range maxStrangers - 1 {
		conn, err := net.Dial("tcp", f.address)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
	}
	f.eventually("the strangers have had their time", func() bool {
		door.mu.Lock()
		defer door.mu.Unlock()
		if len(door.strangers) == maxStrangers {
			for c, came := range door.strangers {
				door.strangers[c] = came.Add(-modestPatience)
			}
		}
		return f.lost.Load() > 0
	})
	if got := f.client("ann", true).answer(http.MethodGet, "/api", nil); got != "200  " {
		t.Errorf("a new client got %q", got)
	}
	close(finish)
	if got := <-write; got != "200  " {
		t.Errorf("the oldest stranger's write got %q", got)
	}
}

func TestAConnectionIsAStrangerUntilARequestThatNeedsRightsIsGranted(t *testing.T) {
	f := startFront(t, plenty, plenty, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/api/forbidden" {
			w.WriteHeader(http.StatusForbidden)
		}
	})
	ann := f.client("ann", true)
	for _, path := range []string{"/version", "/api/forbidden", "/apis/apps"} {
		if ann.answer(http.MethodGet, path, nil); f.lastConn.Load().accepted.Load() != (path == "/apis/apps") {
			t.Errorf("after %s, accepted is %t", path, f.lastConn.Load().accepted.Load())
		}
	}
}

func TestAnotherPortHasADoorToo(t *testing.T) {
	t.Parallel()
	f := startFront(t, plenty, plenty, countBody)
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
	_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nPadding: "+strings.Repeat("x", 500_000)) // The front may hang up before all is written.
	f.eventually("the connection is closed", func() bool { return f.lost.Load() == 1 })
}

func TestAHerdOfTunnelsWithLargeFirstWritesIsServed(t *testing.T) {
	f := startFront(t, plenty, 2<<20, countBody)
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	tunnels := NewTunnels(port, onlyTarget(f.address))
	defer tunnels.Close()
	go func() { _ = tunnels.Serve(f.Server) }()
	go func() { _ = f.Serve(tunnels) }()

	var herd sync.WaitGroup
	for range 8 {
		ann := f.client("ann", true)
		ann.transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: port.Addr().String()})
		herd.Go(func() {
			// If the door took these bytes for headers, they would not fit.
			if got := ann.answer(http.MethodPost, "/api", bytes.NewReader(make([]byte, 500_000))); got != "200  500000" {
				t.Errorf("got %q", got)
			}
		})
	}
	if herd.Wait(); f.memory.door.Used() != 0 {
		t.Errorf("connections that were accepted are charged %d bytes", f.memory.door.Used())
	}
}
