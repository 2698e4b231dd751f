package front

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"breakwater.dev/breakwater/internal/caller"
)

const (
	// drainTimeout is how long HTTP/1.1 may go on reading a body that no one needs. net/http does
	// that before it replies, so that the connection can be used again.
	drainTimeout = 2 * time.Second
	// uploadCost is a request and its connection, besides the buffer that frames its body for the API server.
	uploadCost = 128 << 10
	// callerShare is what a caller may hold however much others do. It is about 30 writes that are all unfinished.
	callerShare = 4 << 20
)

// bodies pays for the bodies that have yet to arrive, and for the documents that have yet to be read.
type bodies struct {
	part
	mu sync.Mutex
	// held is by caller and cluster.
	held map[string]int64
}

// hold charges r's caller until release is called. If there is no room, it answers r and returns nil.
func (b *bodies) hold(w http.ResponseWriter, r *http.Request, bytes int64) (release func()) {
	if b == nil {
		return func() {}
	}
	id := caller.IDOf(r)
	owner, claim := string(id[:])+r.Host, b.Claim()
	add := func(bytes int64) int64 {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.held[owner] += bytes; b.held[owner] == 0 {
			delete(b.held, owner)
		}
		return b.held[owner]
	}
	claim.Set(bytes)
	release = sync.OnceFunc(func() { claim.Release(); add(-bytes) })
	if add(bytes) <= callerShare || !b.Full() {
		return release
	}
	release()
	b.short(r.RemoteAddr)
	if r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close") // Or net/http would wait for the body first.
	}
	w.Header().Del("Expires")
	refuseForNow(w, r, 1, "this caller has many unfinished requests, and must finish or close some")
	return nil
}

// upload is a request's body. A nil upload stands for none.
type upload struct {
	io.ReadCloser
	client  *clientConn
	release func()
	// missing counts down from Content-Length. It starts below zero if there is none.
	missing int64
	over    atomic.Bool
	// stop makes a read that is under way, and any later one, give up.
	stop func()
}

// newUpload returns nil if it has refused r.
func newUpload(w http.ResponseWriter, r *http.Request) *upload {
	buffer, patience := int64(uploadWindow), time.Duration(0)
	if r.ContentLength > 0 {
		buffer = min(buffer, r.ContentLength)
	}
	if r.ProtoMajor == 1 {
		patience = drainTimeout
	}
	u := &upload{ReadCloser: r.Body, client: clientOf(r.Context()), missing: r.ContentLength}
	u.stop = func() { _ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(patience)) } // It fails only if the client has gone.
	if u.release = memoryOf(r.Context()).bodies.hold(w, r, uploadCost+buffer); u.release == nil {
		u.stop()
		return nil
	}
	return u
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if u.client != nil {
		u.client.charge(-int64(n+n/8) * headerExpansion) // These bytes, and the framing around them, were no headers.
	}
	if u.missing -= int64(n); u.missing == 0 || err != nil {
		u.over.Store(true)
		u.release()
	}
	return n, err
}

// abandon stops waiting for the rest of the body. A stalled client would otherwise hold up its own reply.
// Only the handler's goroutine may call it.
func (u *upload) abandon() {
	if u != nil && !u.over.Swap(true) {
		u.release()
		u.stop()
	}
}

// replyToUpload is the body of a reply, whose Close would wait for the request's body.
type replyToUpload struct {
	io.ReadCloser
	upload *upload
}

func (r replyToUpload) Close() error {
	r.upload.abandon()
	return r.ReadCloser.Close()
}
