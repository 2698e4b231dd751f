package front

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/version"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/reply"
)

var errOtherServer = errors.New("this client's connection leads to an API server of another version")

// pinKey holds the one connection that a request may use.
type pinKey struct{}

// forClient makes a lookup as good as the client's own connection to the API server would be.
//
// It opens that connection, after which Breakwater's own reads use none that is much older. And
// while a control plane is upgraded, servers of two versions answer at one address: discovery from
// one could offer a kind for which the other answers 404. The client then gets its own server's.
func (h *Handler) forClient(r *http.Request, kind reply.Kind, lookUp reply.Lookup) reply.Lookup {
	client, arrived := clientOf(r.Context()), time.Now()
	if client == nil {
		return lookUp
	}
	connected := make(chan struct{})
	if mine := client.upstream.Load(); mine == nil || mine.Available() == 0 {
		h.connect(r.Context(), caller.Of(r), connected)
	} else {
		close(connected)
	}
	return func(ctx context.Context) (reply.Reply, error) {
		answer, err := lookUp(ctx)
		if err != nil || answer.Unconfirmed != nil || kind != reply.Discovery {
			return answer, err
		}
		ctx, cancel := context.WithTimeout(ctx, reply.Patience)
		defer cancel()
		select {
		case <-connected:
		case <-ctx.Done():
		}
		if mine := client.upstream.Load(); mine != nil && h.versionsDiffer(ctx, r, mine.withOwnSince(arrived)) {
			return reply.Reply{}, errOtherServer
		}
		return answer, nil
	}
}

// connect starts a request, and drops it unsent once it has a connection. It returns when the transport knows of the client.
func (h *Handler) connect(ctx context.Context, who caller.Caller, connected chan<- struct{}) {
	ctx, cancel := context.WithCancel(ctx)
	known, markKnown := context.WithCancel(ctx)
	trace := &httptrace.ClientTrace{GetConn: func(string) { markKnown() }, GotConn: func(httptrace.GotConnInfo) { cancel() }}
	go func() {
		defer close(connected)
		defer cancel()
		h.askVersion(httptrace.WithClientTrace(ctx, trace), who)
	}()
	<-known.Done()
}

// withOwnSince returns c, and the other connections that have carried a request of Breakwater's own since then.
func (c *upstreamConn) withOwnSince(since time.Time) []*upstreamConn {
	c.transport.mu.Lock()
	defer c.transport.mu.Unlock()
	conns := []*upstreamConn{c}
	for _, other := range c.transport.conns {
		if other != c && !other.ownUsed.Before(since) {
			conns = append(conns, other)
		}
	}
	return conns
}

// versionsDiffer asks each connection's server once in its life. One that does not say differs from none.
func (h *Handler) versionsDiffer(ctx context.Context, r *http.Request, conns []*upstreamConn) bool {
	var asking sync.WaitGroup
	for _, c := range conns {
		if len(conns) > 1 && c.version.Load() == nil {
			asking.Go(func() { c.version.CompareAndSwap(nil, h.askVersion(context.WithValue(ctx, pinKey{}, c), caller.Of(r))) })
		}
	}
	asking.Wait()
	mine := conns[0].version.Load()
	return mine != nil && *mine != "" && slices.ContainsFunc(conns, func(c *upstreamConn) bool {
		other := c.version.Load()
		return other != nil && *other != "" && *other != *mine
	})
}

// askVersion returns nil if there is no answer, and an empty text for one that is no version.
func (h *Handler) askVersion(ctx context.Context, who caller.Caller) *string {
	request, err := who.NewRequest(ctx, "version check", http.MethodGet, h.config.Server.JoinPath("version").String(), nil)
	if err != nil {
		return nil
	}
	response, err := h.config.Transport.RoundTrip(request)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	var info version.Info
	_ = json.NewDecoder(io.LimitReader(response.Body, 4<<10)).Decode(&info) // A refusal leaves it empty.
	return new(info.GitVersion + info.EmulationMinor)
}
