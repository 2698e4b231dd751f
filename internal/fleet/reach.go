package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"breakwater.dev/breakwater/internal/printable"
)

const (
	// A direct client gives up on a silent server after 10 s at the soonest, when its TLS handshake times out.
	// A request for a document may try to connect twice, first for the access check, and the two must take less
	// than that. The dial itself goes on, so a connection that takes longer serves the next request.
	connectTimeout, reconnectTimeout = 8 * time.Second, 1500 * time.Millisecond

	// maxWaiting is a cluster's share of the requests that wait for the start of a reply.
	// While it is unreachable a few are enough to notice that it is back.
	maxWaiting, maxReconnecting = 2000, 32
)

// reach knows whether a cluster can be connected to, and keeps one that cannot from holding its callers up.
type reach struct {
	// failure is nil unless the last attempt to connect failed.
	failure atomic.Pointer[string]
	waiting atomic.Int32
}

func (c *reach) problem() string {
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	return ""
}

// send sends any request, and notes whether it found a connection. It calls connected when it does.
func (c *reach) send(next http.RoundTripper, r *http.Request, connected func()) (*http.Response, error) {
	var found atomic.Bool
	started := time.Now()
	ctx := httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { found.Store(true); connected() }})
	response, err := next.RoundTrip(r.WithContext(ctx))
	switch {
	case err == nil:
		c.failure.Store(nil)
	case found.Load():
	case ctx.Err() == nil:
		c.failure.Store(new(printable.Short(err.Error(), maxText)))
	case time.Since(started) >= reconnectTimeout:
		// Whatever a dial reported says more than this does.
		c.failure.CompareAndSwap(nil, new("it does not complete a connection"))
	}
	return response, err
}

// sendForCaller is send with the limits above.
func (c *reach) sendForCaller(next http.RoundTripper, r *http.Request) (*http.Response, error) {
	waiting := c.waiting.Add(1)
	defer c.waiting.Add(-1)
	problem, timeout := c.problem(), connectTimeout
	switch {
	case problem != "" && waiting > maxReconnecting:
		return refuse(r, errors.New(problem))
	case problem != "":
		timeout = reconnectTimeout
	case waiting > maxWaiting:
		return refuse(r, fmt.Errorf("%d requests are waiting for its answer already", maxWaiting))
	}
	// The reply's body needs ctx, which ends with the caller's request.
	ctx, cancel := context.WithCancelCause(r.Context())
	timer := time.AfterFunc(timeout, func() { cancel(fmt.Errorf("no connection within %v", timeout)) })
	defer timer.Stop()
	return c.send(next, r.WithContext(ctx), func() { timer.Stop() })
}

func refuse(r *http.Request, cause error) (*http.Response, error) {
	if r.Body != nil {
		r.Body.Close()
	}
	return nil, cause
}
