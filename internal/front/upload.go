package front

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"breakwater.dev/breakwater/internal/budget"
)

const (
	// drainTimeout is how long HTTP/1.1 may go on reading a body that no one needs. net/http does
	// that before it replies, so that the connection can be used again.
	drainTimeout = 2 * time.Second
	// An upload that is unfinished after slowUpload costs at least slowUploadCost, however small it is. It takes
	// up one of the few hundred requests that the API server runs at once, so thousands would keep other callers out.
	slowUpload     = time.Second
	slowUploadCost = 2 * uploadWindow
)

// The states of an upload.
const (
	uploading int32 = iota
	uploaded
	uploadRefused
)

// upload is a request's body. Until its last byte has come, the client is charged for the buffers
// on its way. A nil upload stands for no body.
type upload struct {
	io.ReadCloser
	request *clientRequest
	claim   *budget.Claim
	cost    int64
	// slow starts at the first read. Until then, the wait is not the client's doing.
	slow atomic.Pointer[time.Timer]
	// missing counts down from Content-Length. It starts below zero if there is none.
	missing int64
	http1   bool
	// streamed says that the receiver may act on a part of the body, as a pod or a Service may.
	streamed bool
	state    atomic.Int32
	draining atomic.Bool
}

func newUpload(c *clientRequest, r *http.Request) *upload {
	u := &upload{ReadCloser: r.Body, request: c, missing: r.ContentLength, http1: r.ProtoMajor == 1, streamed: strings.Contains(r.URL.Path+"/", "/proxy/")}
	buffered := int64(uploadWindow)
	if r.ContentLength > 0 {
		buffered = min(buffered, r.ContentLength)
	}
	// This buffer frames the body for the API server. The request counts here
	// as well, since it stays open for as long as the client likes.
	u.cost = buffered + c.cost
	if u.http1 {
		u.cost += connectionCost
	}
	loss := budget.Retry
	if u.streamed {
		loss = budget.Outcome
	}
	u.claim = c.account.Pool.Claim(c.account.Owner, loss, u.refuse)
	return u
}

func (u *upload) claimBuffers() bool { return u == nil || u.claim.Resize(u.cost) }

func (u *upload) Read(p []byte) (int, error) {
	if u.slow.Load() == nil {
		u.slow.Store(time.AfterFunc(slowUpload, func() { u.claim.Resize(max(u.cost, slowUploadCost)) }))
	}
	n, err := u.ReadCloser.Read(p)
	u.request.conn.addUnhandled(-2 * int64(n)) // Twice, for the framing around them.
	if u.missing -= int64(n); (u.missing == 0 || errors.Is(err, io.EOF)) && u.state.CompareAndSwap(uploading, uploaded) {
		u.release()
	}
	if u.state.Load() == uploadRefused {
		// The API server must never get the last byte of a request that the client is told to send again.
		return 0, errOverBudget
	}
	return n, err
}

func (u *upload) release() {
	if slow := u.slow.Load(); slow != nil {
		slow.Stop()
	}
	u.claim.Release()
}

func (u *upload) refuse() {
	if u.state.CompareAndSwap(uploading, uploadRefused) {
		u.request.interrupt()
	}
}

// hadNoEffect reports whether the request was stopped before the API server could act on it.
func (u *upload) hadNoEffect() bool {
	return u != nil && !u.streamed && (u.state.CompareAndSwap(uploading, uploadRefused) || u.state.Load() == uploadRefused)
}

// abandon stops waiting for the rest of the body. A stalled client would otherwise hold up its own reply.
func (u *upload) abandon() {
	if u == nil || u.state.Load() == uploaded {
		return
	}
	u.release()
	deadline := time.Now()
	if u.http1 && u.state.Load() != uploadRefused {
		if u.draining.Swap(true) {
			return
		}
		deadline = deadline.Add(drainTimeout)
	}
	u.request.control(func(controller *http.ResponseController) error { return controller.SetReadDeadline(deadline) })
}
