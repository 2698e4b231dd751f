package front

import (
	"io"
	"net"
	"sync"
	"time"

	"breakwater.dev/breakwater/internal/budget"
	"breakwater.dev/breakwater/internal/delay"
)

const (
	// replyWindow is how much of a reply HTTP/2 takes before anyone reads it. It is client-go's.
	replyWindow = 4 << 20
	// flowShare is how much a connection may leave unread however much others do. The kernel's
	// buffers keep a long link busy meanwhile, so a client that keeps up loses no speed.
	flowShare = 64 << 10
	// trickleInterval spaces the reads of a connection that is held back, so that its pings do not give it up.
	trickleInterval = 2 * time.Second
)

// stallTimeout is how long a client may take nothing of a reply while others need the memory.
var stallTimeout = 30 * time.Second

// flow is a connection to the API server, under TLS. It passes a slow client's back-pressure on.
//
// HTTP/2 alone would take a window for each of thousands of streams. So flow estimates what has
// arrived and is unread, and stops reading while that is much and memory is short. TCP then slows the API server.
type flow struct {
	net.Conn
	// taken gets a value when unread shrinks.
	taken chan struct{}

	mu     sync.Mutex
	heard  time.Time
	memory part
	unread *budget.Claim
	// behind has the replies that may have bytes waiting, and when each was last read. That is zero during a read.
	behind map[*replyBody]time.Time
}

func newFlow() *flow {
	return &flow{taken: make(chan struct{}, 1), unread: new(budget.Claim), behind: map[*replyBody]time.Time{}}
}

// chargeTo names the pool that pays from now on. Breakwater's own reads need none.
func (f *flow) chargeTo(memory part) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if memory.Pool != f.memory.Pool {
		f.unread.Release()
		f.memory, f.unread = memory, memory.Claim()
	}
}

func (f *flow) heardSince(t time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.heard.Before(t)
}

func (f *flow) Read(p []byte) (int, error) {
	if f.mustWait() {
		trickle := time.After(trickleInterval)
		for waiting := true; waiting; {
			select {
			case <-f.taken:
				waiting = f.mustWait()
			case <-trickle:
				f.cutStalled()
				waiting = false
			}
		}
	}
	n, err := f.Conn.Read(p)
	if n > 0 {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.heard = time.Now()
		f.add(n)
	}
	return n, err
}

// add needs the lock. Its bound sheds the headers, framing and dropped replies that the estimate has counted.
func (f *flow) add(n int) {
	f.unread.Set(max(min(f.unread.Size(), int64(len(f.behind))*replyWindow)+int64(n), 0))
}

func (f *flow) mustWait() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.memory.Full() && f.unread.Size() > flowShare && len(f.behind) > 0
}

func (f *flow) cutStalled() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for body, since := range f.behind {
		if !since.IsZero() && time.Since(since) > stallTimeout && f.memory.Full() {
			delete(f.behind, body)
			f.memory.short(body.client)
			go body.Close() // It waits for HTTP/2, whose reading goroutine this is.
		}
	}
}

// note records that n bytes of body were taken, whether more may be waiting, and since when.
func (f *flow) note(body *replyBody, n int, behind bool, since time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.behind[body] = since; !behind {
		delete(f.behind, body)
	}
	f.add(-n)
	delay.Wake(f.taken)
}

// replyBody is the body of a reply on a flow.
type replyBody struct {
	io.ReadCloser
	flow *flow
	// client is an address, for the log.
	client string
	// filled says that the last read may have left bytes.
	filled bool
	ended  func()
	once   sync.Once
}

func (b *replyBody) Read(p []byte) (int, error) {
	b.flow.note(b, 0, b.filled, time.Time{})
	n, err := b.ReadCloser.Read(p)
	b.filled = n == len(p) // After a read of no bytes too, which waits until there are some.
	b.flow.note(b, n, err == nil, time.Now())
	return n, err
}

func (b *replyBody) Close() error {
	err := b.ReadCloser.Close()
	b.flow.note(b, 0, false, time.Time{})
	b.once.Do(b.ended)
	return err
}
