package front

import (
	"bytes"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"breakwater.dev/breakwater/internal/budget"
)

const (
	// replyWindow is how much of a reply HTTP/2 takes from the API server before anyone reads it.
	// A smaller one would slow large replies from a distant cluster.
	replyWindow = 1 << 20
	// A client lags if it has not taken one piece of a reply after lagDelay.
	lagDelay = 100 * time.Millisecond
	// maxBacklog is how far a reply is read ahead of a client that lags.
	maxBacklog = replyWindow / 2
	// pieceCost is the memory of a piece of the backlog, besides its bytes.
	pieceCost = 64
)

// catchUpBuffers are for a reply that has more waiting. One that is idle holds only a small buffer.
var catchUpBuffers = newBufferPool(64 << 10)

// catchingUp counts the replies whose backlog is being moved out of HTTP/2's buffers.
var catchingUp atomic.Int32

// yieldingConn is a connection to the API server. One goroutine fills the windows of all its
// streams, and would fill hundreds before their backlogs had a turn to be measured and revoked.
type yieldingConn struct{ net.Conn }

func (c yieldingConn) Read(p []byte) (int, error) {
	const many = 16
	if catchingUp.Load() > many {
		runtime.Gosched()
	}
	return c.Conn.Read(p)
}

// relayedReply is the body of a reply on its way to a client, who is charged for what it leaves unread.
//
// net/http does not say how much it has buffered. Charging each busy stream for a whole window would
// cut healthy watches, as thousands can wait their turn with one small event each. So once a client
// lags, the reply is read ahead into a backlog, whose size is known.
type relayedReply struct {
	source  io.ReadCloser
	request *clientRequest
	loss    budget.Loss
	lagging *time.Timer

	mu sync.Mutex
	// sending is true from one Read to the next, while the client takes what was read.
	sending bool
	// ahead is nil until the client first lags. From then on, only readAhead uses source.
	ahead *backlog
}

type backlog struct {
	claim   *budget.Claim
	changed sync.Cond
	pieces  [][]byte
	size    int64
	// overflowed says that reading ahead has paused, so the window may be full as well.
	overflowed bool
	// err follows the last piece.
	err  error
	done chan struct{}
}

func (r *relayedReply) Read(p []byte) (int, error) {
	r.mu.Lock()
	r.sending = false
	if r.ahead != nil {
		defer r.mu.Unlock()
		return r.ahead.take(p)
	}
	r.mu.Unlock()
	if r.lagging != nil {
		r.lagging.Stop()
	}
	n, err := r.source.Read(p)
	if err != nil {
		return n, err
	}
	r.mu.Lock()
	r.sending = true
	r.mu.Unlock()
	if r.lagging == nil {
		r.lagging = time.AfterFunc(lagDelay, r.readAhead)
	} else {
		r.lagging.Reset(lagDelay)
	}
	return n, nil
}

func (r *relayedReply) Close() error {
	r.request.upload.abandon()
	if r.lagging != nil {
		r.lagging.Stop()
	}
	r.mu.Lock()
	r.sending = false
	ahead := r.ahead
	r.mu.Unlock()
	if ahead == nil {
		return r.source.Close()
	}
	if r.discard(io.ErrClosedPipe) {
		r.request.cancel(nil) // This ends a read that waits for the API server.
	}
	<-ahead.done
	return nil
}

func (r *relayedReply) readAhead() {
	r.mu.Lock()
	if !r.sending || r.ahead != nil {
		r.mu.Unlock()
		return
	}
	b := &backlog{changed: sync.Cond{L: &r.mu}, done: make(chan struct{})}
	b.claim = r.request.account.Pool.Claim(r.request.account.Owner, r.loss, func() {
		r.request.interrupt()
		r.discard(errOverBudget)
	})
	r.ahead = b
	r.mu.Unlock()

	defer close(b.done)
	defer r.source.Close() // This frees the window.
	small := make([]byte, watchBufferSize)
	for filled, more := false, true; more; {
		var piece []byte
		var err error
		if filled {
			// Small reads would fall behind what arrives, which then piles up unseen.
			catchingUp.Add(1)
			large := catchUpBuffers.Get()
			piece, filled, err = r.readPiece(large)
			catchUpBuffers.Put(large)
			catchingUp.Add(-1)
		} else {
			piece, filled, err = r.readPiece(small)
		}
		r.mu.Lock()
		more = b.add(piece, err)
		r.mu.Unlock()
	}
}

func (r *relayedReply) readPiece(buffer []byte) (piece []byte, filled bool, err error) {
	n, err := r.source.Read(buffer)
	return bytes.Clone(buffer[:n]), n == len(buffer), err
}

// discard drops the backlog, and reports whether the reply was still being read.
func (r *relayedReply) discard(cause error) (unfinished bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.ahead
	unfinished = b.err == nil
	b.pieces, b.size, b.err = nil, 0, cause
	b.claim.Release()
	b.changed.Broadcast()
	return unfinished
}

// add appends the result of a read, waits until there is room for another, and reports whether to make one.
func (b *backlog) add(piece []byte, err error) (more bool) {
	if b.err != nil {
		return false
	}
	if len(piece) > 0 {
		b.pieces, b.size = append(b.pieces, piece), b.size+int64(len(piece))+pieceCost
	}
	b.err, b.overflowed = err, err == nil && (b.overflowed || b.size >= maxBacklog)
	if !b.charge() {
		b.pieces, b.size, b.err = nil, 0, errOverBudget
	}
	b.changed.Broadcast()
	for b.size >= maxBacklog && b.err == nil {
		b.changed.Wait()
	}
	return b.err == nil
}

func (b *backlog) take(p []byte) (n int, err error) {
	for len(b.pieces) == 0 && b.err == nil {
		b.changed.Wait()
	}
	if len(b.pieces) == 0 {
		return 0, b.err
	}
	for n < len(p) && len(b.pieces) > 0 {
		copied := copy(p[n:], b.pieces[0])
		n += copied
		if b.pieces[0] = b.pieces[0][copied:]; len(b.pieces[0]) == 0 {
			b.pieces[0], b.pieces, b.size = nil, b.pieces[1:], b.size-pieceCost
		}
	}
	b.size -= int64(n)
	b.overflowed = b.overflowed && b.size > 0
	b.charge()
	b.changed.Broadcast()
	return n, nil
}

func (b *backlog) charge() bool {
	if b.overflowed {
		return b.claim.Resize(b.size + replyWindow)
	}
	return b.claim.Resize(b.size)
}
