package front

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"breakwater.dev/breakwater/internal/budget"
)

const (
	maxStrangers = 1024
	// Unfinished headers take up to this many times their size, if each is tiny.
	headerExpansion = 16
	// requestCost and headerCost are a request, and each header's entries in it and in its forwarded copy.
	requestCost, headerCost = 32 << 10, 200
	// modestCost covers a CONNECT, a TLS handshake and one ordinary request. Up to it, no connection is held up.
	modestCost = 8<<10*headerExpansion + 2*requestCost
	// A stranger has as long as client-go allows for a handshake before it must make way, or less if it is not modest.
	modestPatience, greedyPatience = 10 * time.Second, time.Second
)

// door bounds what strangers hold. A connection is a stranger until an API server has granted one
// of its requests. While the door is full, new and greedy connections wait, and those that have had
// their time are closed. One whose request the API server has yet to answer never is.
type door struct {
	part
	mu sync.Mutex
	// strangers has the time at which each came.
	strangers map[*clientConn]time.Time
}

func newDoor(p part) *door { return &door{part: p, strangers: map[*clientConn]time.Time{}} }

// makeRoom closes the stranger that holds the most, or else the oldest. If none may be closed, it waits a little.
func (d *door) makeRoom(greedyOnly bool) {
	var loser *clientConn
	var most int64
	now := time.Now()
	d.mu.Lock()
	for c, came := range d.strangers {
		size, patience := c.claim.Size(), greedyPatience
		if size <= modestCost {
			size, patience = 0, modestPatience
		}
		if c.unanswered.Load() > 0 || now.Sub(came) < patience || greedyOnly && size == 0 {
			continue
		}
		if loser == nil || size > most || size == most && came.Before(d.strangers[loser]) {
			loser, most = c, size
		}
	}
	delete(d.strangers, loser)
	d.mu.Unlock()
	if loser == nil {
		time.Sleep(100 * time.Millisecond)
		return
	}
	d.short(loser.address)
	loser.Close()
}

func (d *door) crowded() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.strangers) >= maxStrangers
}

// doorListener accepts a connection only when the door has room. Others wait in the kernel's queue.
type doorListener struct {
	net.Listener
	door *door
}

func (l doorListener) Accept() (net.Conn, error) {
	for l.door.crowded() {
		l.door.makeRoom(false)
	}
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &clientConn{Conn: conn, in: conn, out: &batchConn{Conn: conn}, door: l.door, claim: l.door.Claim(), born: time.Now()}
	c.address = conn.RemoteAddr().String()
	c.open, c.markClosed = context.WithCancel(context.Background())
	c.atDoor.Store(true)
	c.charge(0)
	return c, nil
}

// clientConn is a client's connection, under TLS. net/http gathers a request's headers
// before any handler sees them, so only here can they be counted.
type clientConn struct {
	net.Conn
	// in and out are Conn, behind a tunnel's early bytes and a batchConn.
	in         io.Reader
	out        io.Writer
	address    string
	born       time.Time
	open       context.Context
	markClosed func()
	// upstream carried its latest request.
	upstream atomic.Pointer[upstreamConn]

	door  *door
	claim *budget.Claim
	// atDoor is true for a stranger, and for any HTTP/1.1 connection between requests, whose headers can be as costly.
	atDoor, accepted, http1 atomic.Bool
	unanswered              atomic.Int32
}

type clientKey struct{}

// clientOf returns nil for a request that Breakwater makes by itself.
func clientOf(ctx context.Context) *clientConn {
	client, _ := ctx.Value(clientKey{}).(*clientConn)
	return client
}

func asClientConn(conn net.Conn) *clientConn {
	switch wrapper := conn.(type) {
	case *tls.Conn:
		return asClientConn(wrapper.NetConn())
	case tunnel:
		return asClientConn(wrapper.Conn)
	}
	return conn.(*clientConn)
}

func (c *clientConn) Read(p []byte) (int, error) {
	for c.claim.Size() > modestCost && c.door.Full() {
		c.door.makeRoom(true)
	}
	n, err := c.in.Read(p)
	if n > 0 {
		c.charge(int64(n) * headerExpansion)
	}
	return n, err
}

func (c *clientConn) Write(p []byte) (int, error) { return c.out.Write(p) }

func (c *clientConn) Close() error {
	c.markClosed()
	c.setAtDoor(false)
	return c.Conn.Close()
}

func (c *clientConn) charge(bytes int64) {
	if !c.atDoor.Load() {
		return
	}
	c.door.mu.Lock()
	defer c.door.mu.Unlock()
	if c.atDoor.Load() && c.open.Err() == nil {
		if _, there := c.door.strangers[c]; !there {
			c.door.strangers[c] = time.Now()
		}
		c.claim.Set(max(c.claim.Size()+bytes, 0))
	}
}

// setAtDoor forgets what the connection was charged.
func (c *clientConn) setAtDoor(atDoor bool) {
	c.door.mu.Lock()
	defer c.door.mu.Unlock()
	c.claim.Release()
	if c.atDoor.Store(atDoor); !atDoor {
		delete(c.door.strangers, c)
	}
}

// begin is told of each request.
func (c *clientConn) begin(r *http.Request) {
	c.http1.Store(r.ProtoMajor == 1)
	switch {
	case !c.atDoor.Load():
	case c.accepted.Load():
		c.setAtDoor(false)
	default:
		cost := requestCost
		for _, values := range r.Header {
			cost += headerCost * len(values)
		}
		c.charge(int64(cost))
	}
}

// accept is called when an API server has granted a request. c may be nil.
func (c *clientConn) accept() {
	if c != nil && !c.accepted.Swap(true) {
		c.setAtDoor(false)
	}
}

func onConnState(conn net.Conn, state http.ConnState) {
	if c := asClientConn(conn); state == http.StateIdle && (c.http1.Load() || !c.accepted.Load()) {
		c.setAtDoor(true)
	}
}
