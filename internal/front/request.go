package front

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/budget"
	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/status"
)

const (
	// refusalTimeout is how long an interrupted request has to send its Status.
	refusalTimeout = time.Second
	// A connection is closed if an interrupted request has not ended after interruptTimeout.
	// HTTP/2 cannot reset a stream whose client reads nothing at all.
	interruptTimeout = 10 * time.Second
)

var errOverBudget = errors.New("its memory for clients is used up, and this client holds the most; " +
	"finish or close open requests, or raise Breakwater's memory limit")

// tooManyRequests refuses a request that has had no effect.
func tooManyRequests() status.Refusal {
	return status.Refusal{Code: http.StatusTooManyRequests, Reason: metav1.StatusReasonTooManyRequests, Cause: errOverBudget.Error(), RetryAfter: 1}
}

// clientRequest is a request as the memory budget knows it.
type clientRequest struct {
	conn    *clientConn
	account budget.Account
	open    *budget.Claim
	cost    int64
	// upload is nil for a request without a body.
	upload *upload
	// stream ends when net/http has sent the reply's last byte, which can be long after the handler returned.
	stream context.Context
	cancel context.CancelCauseFunc

	mu sync.Mutex
	// controller is nil once the handler has returned, as it must not be used after that.
	controller *http.ResponseController
}

type clientRequestKey struct{}

// clientRequestOf returns nil for a request that did not come through a [Server].
func clientRequestOf(r *http.Request) *clientRequest {
	c, _ := r.Context().Value(clientRequestKey{}).(*clientRequest)
	return c
}

// serveWithinBudget passes a request to handler, unless the budget has no room for it.
func (b *memoryBudget) serveWithinBudget(w http.ResponseWriter, r *http.Request, handler http.Handler) {
	c := &clientRequest{conn: clientConnOf(r), stream: r.Context(), controller: http.NewResponseController(w), cost: costOf(r)}
	c.conn.headersHandled()
	id := caller.IDOf(r)
	c.account = budget.Account{Pool: b.buffers, Owner: budget.Owner{Address: c.conn.address, Cluster: r.Host, Caller: string(id[:])}, Interrupt: c.interrupt}
	ctx, cancel := context.WithCancelCause(r.Context())
	c.cancel = cancel
	r = r.WithContext(budget.WithAccount(context.WithValue(ctx, clientRequestKey{}, c), &c.account))
	if r.ContentLength != 0 {
		c.upload = newUpload(c, r)
		r.Body = c.upload
	}
	c.open = b.open.Claim(c.account.Owner, budget.Retry, c.interrupt)
	context.AfterFunc(c.stream, c.open.Release)
	defer c.finish()

	if !c.open.Resize(c.cost) || !c.upload.claimBuffers() {
		tooManyRequests().Write(w, r)
		return
	}
	c.open.SetLoss(lossIfCut(r))
	handler.ServeHTTP(w, r)
}

func costOf(r *http.Request) int64 {
	// The text is held three times: as it came, parsed, and encoded for the API server.
	const copies = 3
	cost := requestCost + copies*len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			cost += headerCost + copies*(len(name)+len(value))
		}
	}
	switch verbOf(r) {
	case verbWatch:
	case verbUpgrade:
		cost += upgradeCost
	default:
		cost += replyBufferSize
	}
	return int64(cost)
}

func lossIfCut(r *http.Request) budget.Loss {
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		return budget.Interruption
	}
	return budget.Outcome
}

// grow charges the request for more bytes until it ends, and reports whether there was room.
func (c *clientRequest) grow(bytes int64) bool {
	c.cost += bytes
	return c.open.Resize(c.cost)
}

// interrupt ends the request, whatever it is waiting for.
func (c *clientRequest) interrupt() {
	c.cancel(errOverBudget)
	c.upload.abandon()
	c.control(func(controller *http.ResponseController) error {
		return controller.SetWriteDeadline(time.Now().Add(refusalTimeout))
	})
	timer := time.AfterFunc(interruptTimeout, func() { c.conn.Close() })
	context.AfterFunc(c.stream, func() { timer.Stop() })
}

// control sets a deadline, unless the handler has returned.
func (c *clientRequest) control(set func(*http.ResponseController) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.controller != nil {
		_ = set(c.controller) // It fails only if the connection has closed.
	}
}

func (c *clientRequest) finish() {
	c.upload.abandon()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.controller = nil
}
