package guard

import (
	"errors"
	"io"
	"net/http"
	"sync"

	"golang.org/x/sync/semaphore"
)

// recording copies a request's body while upstream reads it. Reading it first
// would let a caller whom upstream rejects take up room by sending slowly.
type recording struct {
	io.ReadCloser
	length int64
	room   *semaphore.Weighted

	// The transport reads on a goroutine of its own, even after it has returned a reply.
	mu               sync.Mutex
	data             []byte
	ended, discarded bool
}

// record returns a copy of a request whose body is recorded, as far as room allows.
func record(req *http.Request, room *semaphore.Weighted) (*http.Request, *recording) {
	r := &recording{ReadCloser: req.Body, length: req.ContentLength, room: room}
	if req.Body == nil || req.Body == http.NoBody {
		r.ended = true
		return req, r
	}
	req = req.WithContext(req.Context())
	req.Body, req.GetBody = r, nil
	return req, r
}

func (r *recording) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.discarded || len(r.data)+n > maxObjectBytes || !r.room.TryAcquire(int64(n)) {
		r.release()
		return n, err
	}
	r.data = append(r.data, p[:n]...)
	r.ended = r.ended || errors.Is(err, io.EOF) || r.length > 0 && int64(len(r.data)) == r.length
	return n, err
}

// body returns the recording, and whether it is the whole body.
func (r *recording) body() ([]byte, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.data, r.ended && !r.discarded
}

// discard ends the recording and gives its room back.
func (r *recording) discard() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.release()
}

func (r *recording) release() {
	r.room.Release(int64(len(r.data)))
	r.data, r.discarded = nil, true
}
