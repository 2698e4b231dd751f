package front

import (
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	// minBatched is the size from which a document needs more than one TLS record.
	minBatched = 16 << 10
	// maxShortReply is how much net/http keeps of an HTTP/2 reply until its handler returns.
	maxShortReply = 4 << 10
	batchSize     = 128 << 10
	// batchDelay bounds the wait of bytes that nothing follows, as when a client's window is full.
	batchDelay = time.Millisecond
)

// A batch grows as it is used, so a client that stalls on a short reply holds little.
var batches = sync.Pool{New: func() any { return new([]byte) }}

// batchConn lies under TLS, which makes a system call for each 16 KB record.
// It gathers the records of one reply into larger writes. BenchmarkDocument and
// BenchmarkForwardedGet compare with and without it.
type batchConn struct {
	net.Conn

	mu sync.Mutex
	// senders counts the documents being sent. With none, writes go straight through.
	senders int
	// holdNext says that the next write is known to have another right behind it.
	holdNext bool
	pending  *[]byte
	timer    *time.Timer
	err      error
}

func batchConnOf(r *http.Request) (c *batchConn) {
	if client := clientOf(r.Context()); client != nil {
		c, _ = client.out.(*batchConn)
	}
	return c
}

// batchWrites batches the writes on a request's connection until end is called.
func batchWrites(r *http.Request) (end func()) {
	c := batchConnOf(r)
	if c == nil {
		return func() {}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.senders++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		// In HTTP/2 the frame that ends the stream is still to come, and takes the batch along.
		if c.senders--; r.ProtoMajor != 2 {
			c.flush()
		}
	}
}

// batchShortReply is for a handler that has finished. HTTP/2 has yet to send its headers and its
// body if that is short, and would make two writes of them, each of which wakes the client.
func batchShortReply(w http.ResponseWriter, r *http.Request) {
	length, _ := strconv.Atoi(w.Header().Get("Content-Length"))
	if r.ProtoMajor != 2 || r.Method == http.MethodHead || length <= 0 || length > maxShortReply {
		return
	}
	if c := batchConnOf(r); c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.holdNext = true
	}
}

func (c *batchConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	hold := c.senders > 0 || c.holdNext
	c.holdNext = false
	switch {
	case c.err != nil:
		return 0, c.err
	case c.pending == nil && !hold:
		return c.Conn.Write(p)
	case c.pending == nil:
		c.pending = batches.Get().(*[]byte)
		c.timer = time.AfterFunc(batchDelay, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.flush()
		})
	}
	if *c.pending = append(*c.pending, p...); !hold || len(*c.pending) >= batchSize {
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
