package front

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
)

// maxReplay is above the 3 MiB that the API server takes for an object.
const maxReplay = 4 << 20

var errBodyGone = errors.New("the request's body is too large to send again")

// withReplayableBody lets net/http send r again. It does so only when upstream
// has said that it did not process the request, as it does for the requests in
// flight when it retires a connection. Call settle once the round trip has returned.
//
// The body is recorded as upstream reads it and not before, so a caller whom
// upstream refuses cannot make Breakwater hold much.
func withReplayableBody(r *http.Request) (replayable *http.Request, settle func()) {
	// net/http takes this header as leave to repeat a write whose outcome is unknown.
	invitesRetry := r.Header["Idempotency-Key"] != nil || r.Header["X-Idempotency-Key"] != nil
	if r.Body == nil || r.Body == http.NoBody || r.GetBody != nil || invitesRetry {
		return r, func() {}
	}
	body := &recordedBody{source: r.Body}
	replayable = new(*r)
	replayable.GetBody = body.open
	replayable.Body, _ = body.open()
	return replayable, body.release
}

// recordedBody is shared by the tries of one request.
type recordedBody struct {
	source io.ReadCloser
	// users is one less than the number of open readers, with the round trip counted as one.
	users atomic.Int32

	mu       sync.Mutex
	recorded []byte
	read     int
	err      error
}

func (b *recordedBody) open() (io.ReadCloser, error) {
	b.users.Add(1)
	return &replayReader{body: b}, nil
}

// release closes the source after the round trip and its last reader, which ends a read that waits for a stalled caller.
func (b *recordedBody) release() {
	if b.users.Add(-1) < 0 {
		b.source.Close()
	}
}

type replayReader struct {
	body   *recordedBody
	offset int
	closed sync.Once
}

func (r *replayReader) Read(p []byte) (n int, err error) {
	b := r.body
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case r.offset < b.read && b.read > maxReplay:
		return 0, errBodyGone
	case r.offset < b.read:
		n = copy(p, b.recorded[r.offset:])
	case b.err != nil:
		return 0, b.err
	default:
		n, b.err = b.source.Read(p)
		err = b.err
		if b.read += n; b.read <= maxReplay {
			b.recorded = append(b.recorded, p[:n]...)
		} else {
			b.recorded = nil
		}
	}
	r.offset += n
	return n, err
}

func (r *replayReader) Close() error {
	r.closed.Do(r.body.release)
	return nil
}
