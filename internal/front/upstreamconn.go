package front

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// lingerTime keeps an unused connection for Breakwater's next poll, unless there are many.
	lingerTime, maxLingering = 30 * time.Second, 256
	// A ping gets the time that its connection took to make, and this much more. A new connection
	// is cheap, and so is tried soon. Giving up Breakwater's own watches is not.
	pingPatience, deadPatience = 250 * time.Millisecond, 2 * time.Second
)

// upstreamConn is a connection to the API server.
type upstreamConn struct {
	*http.ClientConn
	flow      *flow
	transport *Transport
	to        destination
	born      time.Time
	dialTime  time.Duration
	// alive ends Breakwater's own requests on it.
	alive  context.Context
	giveUp func()
	// version is the server's, once it has been asked.
	version atomic.Pointer[string]

	// The transport's lock guards the rest. users counts clients and requests, and own Breakwater's requests.
	users, own int
	ownUsed    time.Time
	// shared says that it may get new users.
	shared bool
	linger *time.Timer
}

type dialKey struct{}

func dialledBy(ctx context.Context) *upstreamConn { return ctx.Value(dialKey{}).(*upstreamConn) }

func (c *upstreamConn) url() *url.URL { return &url.URL{Scheme: c.to.scheme, Host: c.to.host} }

func (t *Transport) dial(settings *http.Transport, to destination) (c *upstreamConn, err error) {
	c = &upstreamConn{flow: newFlow(), transport: t, to: to}
	started, address := time.Now(), net.JoinHostPort(c.url().Hostname(), c.url().Port())
	if c.ClientConn, err = settings.NewClientConn(context.WithValue(context.Background(), dialKey{}, c), to.scheme, address); err != nil {
		return nil, err
	}
	c.born, c.dialTime = time.Now(), time.Since(started)
	c.alive, c.giveUp = context.WithCancel(context.Background())
	c.flow.mu.Lock()
	defer c.flow.mu.Unlock()
	c.flow.heard = c.born // Without TLS, nothing has been read yet.
	return c, nil
}

// take reserves room for a request, which must be followed by release. It needs the transport's lock.
func (c *upstreamConn) take(own bool) bool {
	if c.Reserve() != nil {
		return false
	}
	if c.addUsers(1); own {
		c.own, c.ownUsed = c.own+1, time.Now()
	}
	return true
}

func (c *upstreamConn) release(own bool) {
	c.transport.mu.Lock()
	defer c.transport.mu.Unlock()
	if c.addUsers(-1); own {
		c.own--
	}
}

func (c *upstreamConn) stopSharing() {
	c.transport.mu.Lock()
	defer c.transport.mu.Unlock()
	c.shared = false
	c.addUsers(0)
}

// addUsers closes the connection some time after its last user has gone. It needs the transport's lock.
func (c *upstreamConn) addUsers(n int) {
	if c.linger != nil {
		c.linger.Stop()
	}
	if c.users, c.linger = c.users+n, nil; c.users > 0 {
		return
	}
	linger := lingerTime
	if !c.shared {
		linger = 0
	} else if len(c.transport.conns) > maxLingering {
		linger = redialWait
	}
	c.linger = time.AfterFunc(linger, func() {
		t := c.transport
		t.mu.Lock()
		unused := c.users == 0
		t.conns = slices.DeleteFunc(t.conns, func(other *upstreamConn) bool { return unused && other == c })
		t.mu.Unlock()
		if unused {
			c.Close()
			c.flow.chargeTo(part{})
		}
	})
}

// answers pings the server, and stops sharing a connection that stays silent. net/http offers no
// HTTP/2 ping. "OPTIONS *" is answered as cheaply, before the API server's own handlers, and any answer will do.
func (c *upstreamConn) answers(patience time.Duration) bool {
	asked := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), c.dialTime+patience)
	defer cancel()
	ping := (&http.Request{Method: http.MethodOptions, URL: c.url(), Header: http.Header{}}).WithContext(ctx)
	ping.URL.Path = "*"
	if c.Reserve() != nil {
		return true // It is closed or full, and so will get no new user.
	}
	if response, err := c.RoundTrip(ping); err == nil {
		response.Body.Close()
	}
	heard := c.flow.heardSince(asked)
	if !heard {
		c.stopSharing()
	}
	return heard
}

func (c *upstreamConn) leaveIfDead() {
	if !c.answers(deadPatience) {
		c.giveUp()
	}
}
