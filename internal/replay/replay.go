// Package replay keeps a copy of a request's body, so that the request can be sent again.
//
// The body is copied as the API server reads it, and not before: a caller whom the API server
// refuses is refused at once. If memory is too short for the copy, the request is still sent once.
package replay

import (
	"errors"
	"io"
	"net/http"
	"sync"

	"breakwater.dev/breakwater/internal/budget"
)

// MaxBytes is above the 3 MiB that the API server takes for an object.
const MaxBytes = 4 << 20

// ErrNoCopy ends a second try. The API server has not received the whole body in that try.
var ErrNoCopy = errors.New("there was no room for a copy of the request's body")

// Recording is the copy of one body. All who record the same request share it.
type Recording struct {
	source io.ReadCloser
	length int64
	claim  *budget.Claim
	// reading is held during a read of source, which lasts as long as the caller likes.
	reading sync.Mutex

	mu sync.Mutex
	// refs counts each call of Record and each open reader. The last to finish closes source.
	refs    int
	data    []byte
	read    int
	dropped bool
	// err is what source returned last.
	err error
}

// Record returns a copy of r whose body is recorded, and whose GetBody starts it again.
// Call [Recording.Release] once the round trip has returned.
func Record(r *http.Request) (*http.Request, *Recording) {
	if r.Body == nil || r.Body == http.NoBody {
		return r, &Recording{source: http.NoBody, claim: new(budget.Claim), refs: 1, err: io.EOF}
	}
	if recorded, ok := r.Body.(*reader); ok {
		recorded.recording.retain()
		return r, recorded.recording
	}
	c := &Recording{source: r.Body, length: r.ContentLength, refs: 1}
	c.claim = budget.From(r.Context()).Claim()
	r = new(*r)
	r.Body = c.open()
	r.GetBody = func() (io.ReadCloser, error) { return c.open(), nil }
	return r, c
}

// Body returns the whole body, or false if it has not all arrived or there was no room for it.
func (c *Recording) Body() ([]byte, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dropped || !errors.Is(c.err, io.EOF) && (c.length <= 0 || int64(c.read) != c.length) {
		return nil, false
	}
	return c.data, true
}

// Release ends one use of the recording.
func (c *Recording) Release() {
	c.mu.Lock()
	c.refs--
	last := c.refs == 0
	c.mu.Unlock()
	if last {
		c.drop()
		c.source.Close()
	}
}

func (c *Recording) retain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refs++
}

func (c *Recording) open() io.ReadCloser {
	c.retain()
	return &reader{recording: c}
}

func (c *Recording) drop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropLocked()
}

func (c *Recording) dropLocked() {
	c.data, c.dropped = nil, true
	c.claim.Release()
}

// add records the result of one read of source.
func (c *Recording) add(p []byte, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.read, c.err = c.read+len(p), err
	if c.dropped {
		return
	}
	if c.read > cap(c.data) {
		// Room is taken for bytes that have come, not for those that the caller has announced.
		room := min(max(c.read, 2*cap(c.data)), MaxBytes)
		if c.length >= int64(c.read) {
			room = min(room, int(min(c.length, MaxBytes)))
		}
		if c.read > room || !c.claim.Try(int64(room)) {
			c.dropLocked()
			return
		}
		c.data = append(make([]byte, 0, room), c.data...)
	}
	c.data = append(c.data, p...)
}

// recorded fills p from the copy. It returns 0 and no error if offset is where source goes on.
func (c *Recording) recorded(p []byte, offset int) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case offset == c.read:
		return 0, c.err
	case c.dropped:
		return 0, ErrNoCopy
	}
	return copy(p, c.data[offset:]), nil
}

// reader is the body of one try.
type reader struct {
	recording *Recording
	offset    int
	closed    sync.Once
}

func (r *reader) Read(p []byte) (int, error) {
	c := r.recording
	c.reading.Lock()
	defer c.reading.Unlock()
	n, err := c.recorded(p, r.offset)
	if n == 0 && err == nil && len(p) > 0 {
		n, err = c.source.Read(p)
		c.add(p[:n], err)
	}
	r.offset += n
	return n, err
}

func (r *reader) Close() error {
	r.closed.Do(r.recording.Release)
	return nil
}
