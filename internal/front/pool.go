package front

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"net/http/httptrace"
	"slices"
	"time"
)

// A client's connection keeps the upstream connections that it has used, as it would keep its own to the API
// server. When it needs another it gets a new one, or one of the same credentials that is at most reuseAge
// old and has been heard from since. Argo CD opens a connection for each object that it applies.
//
// Breakwater's own requests are treated as those of the newest client. So they leave a dead or moved
// connection when a client would, and otherwise dial nothing.
const (
	reuseAge = 5 * time.Second
	// A direct client gives up on a silent server after 10 s at the soonest, when its TLS handshake times out.
	// The dial itself goes on, so a connection that takes longer serves the next request.
	connectTimeout = 8 * time.Second
	// From then on the server is dialled once in redialPause. Requests wait only for the first redialWait of that.
	redialPause, redialWait = 5 * time.Second, time.Second
	// maxAttempts keeps a stranger with many made-up tokens from causing as many handshakes at once.
	maxAttempts = 32
	// maxTries bounds the sends and the dials of one request.
	maxTries = 10
)

// ConnectError says that a request found no connection, and so was not sent.
type ConnectError struct{ Cause error }

func (e ConnectError) Error() string { return e.Cause.Error() }
func (e ConnectError) Unwrap() error { return e.Cause }

// destination is what the users of one connection have in common. The API server retires a
// connection after one wrong token, so those with other tokens could slow each other.
type destination struct {
	scheme, host string
	credentials  [sha256.Size]byte
}

// attempt is one try to get a connection, for which many requests may wait.
type attempt struct {
	started time.Time
	done    chan struct{}
	err     error
}

// reserve returns a connection that has room for r.
func (t *Transport) reserve(r *http.Request) (*upstreamConn, error) {
	client := clientOf(r.Context())
	t.mu.Lock()
	defer t.mu.Unlock()
	if pinned, _ := r.Context().Value(pinKey{}).(*upstreamConn); pinned != nil {
		if pinned.transport != t || !pinned.take(false) {
			return nil, errors.New("that connection takes no more requests")
		}
		return pinned, nil
	}
	if c := t.usual(client, r); c != nil {
		return c, nil
	}

	to, since := destination{r.URL.Scheme, r.URL.Host, sha256.Sum256([]byte(r.Header.Get("Authorization")))}, t.needsNewsSince(client)
	if trace := httptrace.ContextClientTrace(r.Context()); trace != nil && trace.GetConn != nil {
		trace.GetConn(r.URL.Host)
	}
	for dials := 0; dials < maxTries; {
		var unheard *upstreamConn
		for _, c := range slices.Backward(t.conns) {
			switch {
			case !c.shared || c.to != to || c.born.Add(reuseAge).Before(since) || c.Available() == 0:
			case !c.flow.heardSince(since):
				unheard = c
			case c.take(client == nil):
				t.attach(client, c, memoryOf(r.Context()).replies)
				return c, nil
			}
		}
		a, isNew := t.attempt(to, unheard)
		if isNew {
			dials++
		}
		if err := t.await(r.Context(), a); err != nil {
			return nil, err
		}
		if c := t.usual(client, r); c != nil {
			return c, nil
		}
	}
	return nil, ConnectError{errors.New("it takes no request on the connections that it accepts")}
}

// The methods from here on need the lock.

// usual takes the oldest of a client's connections that has room.
func (t *Transport) usual(client *clientConn, r *http.Request) *upstreamConn {
	for _, c := range t.clients[client] {
		if c.to.host == r.URL.Host && c.take(false) {
			client.upstream.Store(c)
			return c
		}
	}
	return nil
}

// needsNewsSince returns when a direct client would have connected.
func (t *Transport) needsNewsSince(client *clientConn) time.Time {
	if client == nil {
		return t.lastArrival
	}
	since := time.Now()
	if _, known := t.clients[client]; !known {
		t.clients[client] = nil
		context.AfterFunc(client.open, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.detach(client, func(*upstreamConn) bool { return true })
			delete(t.clients, client)
		})
	}
	if client.upstream.Load() == nil && since.Sub(client.born) < reuseAge {
		since = client.born
	}
	if since.After(t.lastArrival) {
		t.lastArrival = since
	}
	return since
}

func (t *Transport) attach(client *clientConn, c *upstreamConn, memory part) {
	if _, open := t.clients[client]; open {
		t.detach(client, func(c *upstreamConn) bool { return c.Err() != nil })
		t.clients[client] = append(t.clients[client], c)
		c.addUsers(1)
		client.upstream.Store(c)
		if !t.http1 { // HTTP/1.1 reads nothing ahead.
			c.flow.chargeTo(memory)
		}
	}
}

func (t *Transport) detach(client *clientConn, which func(*upstreamConn) bool) {
	t.clients[client] = slices.DeleteFunc(t.clients[client], func(c *upstreamConn) bool {
		if !which(c) {
			return false
		}
		client.upstream.CompareAndSwap(c, nil)
		c.addUsers(-1)
		return true
	})
}

// attempt joins or starts an attempt, which pings unheard if there is one, and dials unless that answers.
func (t *Transport) attempt(to destination, unheard *upstreamConn) (a *attempt, isNew bool) {
	if t.unanswered.IsZero() {
		t.unanswered = time.Now()
	}
	// Over HTTP/1.1, each request needs a connection of its own.
	if time.Since(t.unanswered) >= connectTimeout {
		a = t.latest
	} else if !t.http1 {
		a = t.attempts[to]
	}
	if a == nil && len(t.attempts) >= maxAttempts {
		for _, a = range t.attempts {
			break // Any will do to wait for.
		}
	}
	if a != nil && time.Since(a.started) < redialPause {
		return a, false
	}
	a = &attempt{started: time.Now(), done: make(chan struct{})}
	t.attempts[to], t.latest = a, a
	settings := t.settings
	go func() {
		var c *upstreamConn
		var err error
		if unheard == nil || !unheard.answers(pingPatience) {
			c, err = t.dial(settings, to)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		defer close(a.done)
		if a.err = err; err == nil || time.Since(a.started) < connectTimeout {
			t.unanswered = time.Time{}
		}
		if t.attempts[to] == a {
			delete(t.attempts, to)
		}
		if c != nil {
			t.add(c, settings == t.settings)
		}
	}()
	return a, true
}

// await lets go of the lock while it waits.
func (t *Transport) await(ctx context.Context, a *attempt) error {
	patience := max(time.Until(t.unanswered.Add(connectTimeout)), time.Until(a.started.Add(redialWait)))
	t.mu.Unlock()
	defer t.mu.Lock()
	select {
	case <-a.done:
		if a.err != nil {
			return ConnectError{a.err}
		}
		return nil
	case <-time.After(patience):
		return ConnectError{errors.New("it has completed no connection within " + connectTimeout.String())}
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// add takes a new connection. As the server can be reached, any that carries Breakwater's own
// requests and stays silent is dead, and those must not wait 45 s for HTTP/2's pings to say so.
func (t *Transport) add(c *upstreamConn, shared bool) {
	for _, older := range t.conns {
		if older.own > 0 && !older.flow.heardSince(c.born.Add(-c.dialTime)) {
			go older.leaveIfDead()
		} else if older.users == 0 && older.born.Add(reuseAge).Before(t.lastArrival) {
			older.shared = false // No one may take it any more, so it need not linger.
			older.addUsers(0)
		}
	}
	c.shared, t.http1, t.conns = shared, c.Available() == 1, append(t.conns, c)
	c.addUsers(0)
}
