package fleet

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/harness"
)

// gateway serves several control planes on one host, each under a path, as Rancher does. It records every request.
type gateway struct {
	url string
	ca  []byte

	mu       sync.Mutex
	requests []*seenRequest
}

type seenRequest struct {
	path, token, agent string
	watch, ended       bool
}

// isOwnRead tells Breakwater's own reads from what it sends as a caller, whose user agent is "breakwater (purpose)".
func (r seenRequest) isOwnRead() bool { return strings.HasPrefix(r.agent, "breakwater/") }

func newGateway(t *testing.T, planes map[string]plane) *gateway {
	t.Helper()
	authority, err := harness.NewAuthority("gateway")
	harness.Must(t, err)
	pair, err := authority.Server()
	harness.Must(t, err)
	certificate, err := pair.TLS()
	harness.Must(t, err)

	quiet, mux := log.New(io.Discard, "", 0), http.NewServeMux()
	for prefix, p := range planes {
		target, err := url.Parse(p.URL)
		harness.Must(t, err)
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.ErrorLog = quiet
		proxy.Transport, err = rest.TransportFor(p.Config(harness.User{}))
		harness.Must(t, err)
		mux.Handle(prefix+"/", http.StripPrefix(prefix, proxy))
	}
	g := &gateway{ca: authority.PEM}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer g.record(r)()
		mux.ServeHTTP(w, r)
	}))
	server.TLS, server.EnableHTTP2, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{certificate}}, true, quiet
	server.StartTLS()
	t.Cleanup(func() {
		// Breakwater would open its watches again, and Close waits for them.
		server.Listener.Close()
		server.CloseClientConnections()
		server.Close()
	})
	g.url = server.URL
	return g
}

func (g *gateway) record(r *http.Request) (end func()) {
	request := &seenRequest{path: r.URL.Path, token: strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), agent: r.UserAgent(), watch: r.URL.Query().Has("watch")}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.requests = append(g.requests, request)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		request.ended = true
	}
}

// seen returns the requests so far for which match is true.
func (g *gateway) seen(match func(seenRequest) bool) []seenRequest {
	g.mu.Lock()
	defer g.mu.Unlock()
	all := make([]seenRequest, len(g.requests))
	for i, request := range g.requests {
		all[i] = *request
	}
	return slices.DeleteFunc(all, func(r seenRequest) bool { return !match(r) })
}

func (g *gateway) config(prefix string, user harness.User) *rest.Config {
	return as(&rest.Config{Host: g.url + prefix, TLSClientConfig: rest.TLSClientConfig{CAData: g.ca}, QPS: -1}, user)
}
