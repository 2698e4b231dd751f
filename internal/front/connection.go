package front

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"runtime"
	"sync"

	"breakwater.dev/breakwater/internal/budget"
)

const (
	// freeUnhandled covers a TLS handshake and ordinary headers, as part of connectionCost.
	freeUnhandled = 4 << 10
	// Unfinished headers take up to this many times their size, if each is tiny.
	headerExpansion = 16
	// A connection that costs more than yieldFrom lets others run between its reads.
	yieldFrom = 2 * uploadWindow
	// maxAcknowledgements covers the 8 MiB that a client may have received and not read.
	maxAcknowledgements = 128 << 10
	// maxUnhandledUploads is how much of all its bodies a connection takes before anyone reads them.
	maxUnhandledUploads = 16 * uploadWindow
)

// budgetListener charges each connection that it accepts to the client's address.
type budgetListener struct {
	net.Listener
	budget *memoryBudget
}

func (l budgetListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &clientConn{Conn: conn, out: &batchConn{Conn: conn}}
	c.address, _, _ = net.SplitHostPort(conn.RemoteAddr().String())
	owner, revoke := budget.Owner{Address: c.address}, func() { conn.Close() }
	c.open, c.buffer = l.budget.open.Claim(owner, budget.Retry, revoke), l.budget.buffers.Claim(owner, budget.Retry, revoke)
	c.open.Resize(connectionCost)
	return c, nil
}

// clientConn lies under TLS. net/http gathers a request's headers before any handler
// sees them, so only here can they be charged to the client that sends them.
type clientConn struct {
	net.Conn
	// out is Conn, behind a batchConn.
	out          io.Writer
	address      string
	open, buffer *budget.Claim

	mu    sync.Mutex
	state http.ConnState
	// unhandled estimates the bytes that have arrived and that no handler has taken.
	unhandled, charged int64
	// acknowledgements is how many bytes the client is yet expected to send for what it was sent.
	acknowledgements int64
}

type clientConnKey struct{}

func withClientConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, clientConnKey{}, asClientConn(conn))
}

func clientConnOf(r *http.Request) *clientConn {
	return r.Context().Value(clientConnKey{}).(*clientConn)
}

func asClientConn(conn net.Conn) *clientConn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*clientConn)
}

func (c *clientConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	cost, granted := c.addUnhandled(int64(n))
	if !granted {
		return 0, net.ErrClosed
	}
	if cost > yieldFrom {
		// A connection that was revoked frees its memory only when its goroutine next runs. Without
		// this, hundreds of others could each read a megabyte of headers before that.
		runtime.Gosched()
	}
	return n, err
}

func (c *clientConn) Write(p []byte) (int, error) {
	// An HTTP/2 client sends pings, which are answered at once, and acknowledges data when
	// it reads it, which can be much later. net/http keeps neither.
	const pingBytes, dataPerAcknowledgedByte = 128, 64
	c.addUnhandled(-pingBytes)
	c.mu.Lock()
	c.acknowledgements = min(c.acknowledgements+int64(len(p))/dataPerAcknowledgedByte, maxAcknowledgements)
	c.mu.Unlock()
	return c.out.Write(p)
}

func (c *clientConn) Close() error {
	c.release()
	return c.Conn.Close()
}

func (c *clientConn) release() {
	c.open.Release()
	c.buffer.Release()
}

// setState is told when the connection starts and stops carrying requests.
func (c *clientConn) setState(state http.ConnState) {
	loss := budget.Outcome
	if state == http.StateNew || state == http.StateIdle {
		loss = budget.Retry
	}
	c.open.SetLoss(loss)
	c.buffer.SetLoss(loss)
	c.mu.Lock()
	c.state = state
	c.mu.Unlock()
	c.headersHandled()
}

// headersHandled is called when a request's headers are complete. Its own claim pays for them from then on.
func (c *clientConn) headersHandled() { c.addUnhandled(-1 << 40) }

// addUnhandled returns what the unhandled bytes now cost, and whether the budget has room for that.
func (c *clientConn) addUnhandled(n int64) (cost int64, granted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	expected := min(max(n, 0), c.acknowledgements)
	c.acknowledgements -= expected
	c.unhandled = max(c.unhandled+n-expected, 0)
	switch {
	case c.unhandled <= freeUnhandled, c.state == http.StateHijacked:
	case c.state == http.StateActive:
		// These are most likely bodies, which are held as they came.
		cost = min(2*c.unhandled, maxUnhandledUploads)
	default:
		cost = headerExpansion * min(c.unhandled, maxHeaderBytes)
	}
	if cost == c.charged {
		return cost, true
	}
	c.charged = cost
	return cost, c.buffer.Resize(cost)
}
