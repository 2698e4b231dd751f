package cluster

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// restartWindow is how long after an outage a refusal may be put down to a restart.
	restartWindow = time.Minute
	// informerWindow is how long after an outage the API server's informers may still be loading its roles. One that
	// takes longer cannot list its kind, as with Secrets under a lost encryption key, and the server serves without it.
	informerWindow = 10 * time.Second
	// longestStart is when a server that answers counts as started, whatever /readyz says. A hook can wait for such an informer too.
	longestStart = 2 * time.Minute
)

// ErrStarting reports an API server that answers before it has loaded its APIs and roles.
var ErrStarting = errors.New("the API server is still starting")

// outageClock notes when the API server last could not be reached.
type outageClock struct {
	last atomic.Pointer[time.Time]
	// starting is when it first said that it was starting. It is nil once it has started, or gone again.
	starting atomic.Pointer[time.Time]
}

// client returns a client whose failures are noted.
func (o *outageClock) client(next http.RoundTripper) *http.Client {
	return &http.Client{
		Transport: clockedTransport{o, next},
		// An aggregated API can answer with a redirect, which would carry the account's token elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type clockedTransport struct {
	clock *outageClock
	next  http.RoundTripper
}

func (t clockedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(r)
	if err != nil && r.Context().Err() == nil {
		t.clock.last.Store(new(time.Now()))
		t.clock.starting.Store(nil)
	}
	return response, err
}

func (o *outageClock) within(window time.Duration) bool {
	last := o.last.Load()
	return last != nil && time.Since(*last) < window
}

// Restarting reports whether the API server is starting after an outage. Until it
// has loaded its roles it refuses everyone. With no recent outage this costs no request.
func (c *Cluster) Restarting(ctx context.Context) bool {
	return c.outages.within(restartWindow) && errors.Is(c.CheckStarted(ctx), ErrStarting)
}

// CheckStarted returns nil unless the API server is starting, refuses the question or does not answer.
// A server that is unready for another reason, such as its etcd, still knows its APIs.
func (c *Cluster) CheckStarted(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	reply, err := c.get(ctx, Request{Path: "/readyz"})
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	// Every user may read /readyz, once the roles that say so have loaded.
	if reply.StatusCode != http.StatusOK && reply.StatusCode != http.StatusInternalServerError {
		if c.outages.within(restartWindow) {
			return ErrStarting
		}
		return &StatusError{Path: "/readyz", Status: reply.StatusCode}
	}
	report, _, err := c.readBody(reply, Request{})
	if err != nil {
		return err
	}
	fails := func(check string) bool { return bytes.Contains(report, []byte("[-]"+check)) }
	if !fails("poststarthook/") && !fails("autoregister-completion") && (!fails("informer-sync") || !c.outages.within(informerWindow)) {
		c.outages.starting.Store(nil)
		return nil
	}
	c.outages.starting.CompareAndSwap(nil, new(time.Now()))
	if since := c.outages.starting.Load(); since != nil && time.Since(*since) > longestStart {
		return nil
	}
	return ErrStarting
}
