package fleet

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/printable"
)

// maxWaiting is a cluster's share of the requests that wait for the start of a reply.
const maxWaiting = 2000

// reach knows whether a cluster can be connected to. The transport keeps one that cannot from holding its callers up.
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

// send sends any request, and notes whether it found a connection.
func (c *reach) send(next http.RoundTripper, r *http.Request) (*http.Response, error) {
	response, err := next.RoundTrip(r)
	if err == nil {
		c.failure.Store(nil)
	} else if errors.As(err, &front.ConnectError{}) {
		c.failure.Store(new(printable.Short(err.Error(), maxText)))
	}
	return response, err
}

// sendForCaller is send, within the cluster's share.
func (c *reach) sendForCaller(next http.RoundTripper, r *http.Request) (*http.Response, error) {
	defer c.waiting.Add(-1)
	if c.waiting.Add(1) > maxWaiting {
		return refuse(r, fmt.Errorf("%d requests are waiting for its answer already", maxWaiting))
	}
	return c.send(next, r)
}

func refuse(r *http.Request, cause error) (*http.Response, error) {
	if r.Body != nil {
		r.Body.Close()
	}
	return nil, cause
}
