package front

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"
)

const (
	// minBatched is the size from which a document needs more than one TLS record.
	minBatched = 16 << 10
	batchSize  = 256 << 10
	// batchDelay bounds the wait of bytes that nothing follows, as when a client's window is full.
	batchDelay = time.Millisecond
)

var batches = sync.Pool{New: func() any { return new(make([]byte, 0, batchSize+32<<10)) }}

// batchListener accepts connections that can batch their writes.
type batchListener struct{ net.Listener }

func (l batchListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &batchConn{Conn: conn}, nil
}

// batchConn lies under TLS, which makes a system call for each 16 KB record.
// While a large document is being sent, it gathers the records into larger writes.
type batchConn struct {
	net.Conn

	mu sync.Mutex
	// senders counts the documents being sent. With none, writes go straight through.
	senders int
	pending *[]byte
	timer   *time.Timer
	err     error
}

type batchConnKey struct{}

func withBatchConn(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		return context.WithValue(ctx, batchConnKey{}, secure.NetConn())
	}
	return ctx
}

// batchWrites batches the writes on a request's connection until end is called.
func batchWrites(ctx context.Context) (end func()) {
	c, ok := ctx.Value(batchConnKey{}).(*batchConn)
	if !ok {
		return func() {}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.senders++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.senders--
		c.flush()
	}
}

func (c *batchConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.err != nil:
		return 0, c.err
	case c.senders == 0:
		return c.Conn.Write(p)
	case c.pending == nil:
		c.pending = batches.Get().(*[]byte)
		c.timer = time.AfterFunc(batchDelay, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.flush()
		})
	}
	if *c.pending = append(*c.pending, p...); len(*c.pending) >= batchSize {
		c.flush()
	}
	if c.err != nil {
		return 0, c.err
	}
	return len(p), nil
}

// flush leaves its error for the next Write. The caller holds the lock.
func (c *batchConn) flush() {
	if c.pending == nil {
		return
	}
	c.timer.Stop()
	_, c.err = c.Conn.Write(*c.pending)
	*c.pending = (*c.pending)[:0]
	batches.Put(c.pending)
	c.pending = nil
}
