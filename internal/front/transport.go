package front

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http2"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"breakwater.dev/breakwater/internal/replay"
)

// Transport carries requests to one API server, over connections that follow the clients'. pool.go says how.
type Transport struct {
	proxy  func(*http.Request) (*url.URL, error)
	dialer *connrotation.Dialer

	mu sync.Mutex
	// settings makes the connections, and keeps none.
	settings *http.Transport
	// upgrades speaks HTTP/1.1, which SPDY and WebSocket need. Each of them takes a new connection.
	upgrades *http.Transport
	// conns is in order of age.
	conns    []*upstreamConn
	clients  map[*clientConn][]*upstreamConn
	attempts map[destination]*attempt
	// latest is the newest attempt, and unanswered the start of the oldest since the server last reacted to one.
	latest     *attempt
	unanswered time.Time
	// lastArrival is when the newest client connected.
	lastArrival time.Time
	http1       bool
}

// NewTransport returns a transport that trusts the server as config does. It
// takes no token, certificate or plugin from config: client-go's own transport
// would lend them to any request that came without.
func NewTransport(config *rest.Config) (*Transport, error) {
	t := NewTLSTransport(nil, config.Proxy)
	return t, t.Trust(config)
}

// NewTLSTransport returns a transport with the given TLS settings. Either argument may be nil.
func NewTLSTransport(tlsConfig *tls.Config, proxy func(*http.Request) (*url.URL, error)) *Transport {
	if proxy == nil {
		proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	// The timeouts here and in configure are client-go's.
	dialer := &net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}
	t := &Transport{proxy: proxy, dialer: connrotation.NewDialer(dialer.DialContext), clients: map[*clientConn][]*upstreamConn{}, attempts: map[destination]*attempt{}}
	t.configure(tlsConfig)
	return t
}

// Trust makes new requests trust the server as config does. Those under way keep their connections.
func (t *Transport) Trust(config *rest.Config) error {
	tlsConfig, err := rest.TLSConfigFor(rest.AnonymousClientConfig(config))
	if err == nil {
		t.configure(tlsConfig)
		t.CloseIdleConnections()
	}
	return err
}

func (t *Transport) configure(tlsConfig *tls.Config) {
	upgrades := &http.Transport{
		Proxy: t.proxy, DialContext: t.dialer.DialContext, TLSClientConfig: tlsConfig.Clone(), TLSHandshakeTimeout: 10 * time.Second,
		DisableCompression: true, // The encoding is for the caller and upstream to agree on.
		Protocols:          &http.Protocols{},
	}
	upgrades.Protocols.SetHTTP1(true)
	settings := upgrades.Clone()
	upgrades.MaxIdleConnsPerHost = -1
	settings.Protocols.SetHTTP2(true)
	settings.HTTP2 = &http.HTTP2Config{SendPingTimeout: 30 * time.Second, PingTimeout: 15 * time.Second, MaxReceiveBufferPerStream: replyWindow, MaxReadFrameSize: frameSize}
	settings.Proxy = func(r *http.Request) (*url.URL, error) {
		r.URL = dialledBy(r.Context()).url() // net/http leaves the port out.
		return t.proxy(r)
	}
	settings.DialContext = func(ctx context.Context, network, address string) (_ net.Conn, err error) {
		flow := dialledBy(ctx).flow
		if flow.Conn, err = t.dialer.DialContext(ctx, network, address); err != nil {
			return nil, err
		}
		return flow, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.settings, t.upgrades = settings, upgrades
}

// RoundTrip implements [http.RoundTripper]. It sends a request again only if the API server has
// not processed it, as that says of the requests in flight when it retires a connection.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if isUpgrade(r) {
		t.mu.Lock()
		upgrades := t.upgrades
		t.mu.Unlock()
		return upgrades.RoundTrip(r)
	}
	if r.GetBody == nil && r.Body != nil {
		var recording *replay.Recording
		r, recording = replay.Record(r)
		defer recording.Release()
	}
	for tries := 1; ; tries++ {
		conn, err := t.reserve(r)
		if err != nil {
			if r.Body != nil {
				r.Body.Close()
			}
			return nil, err
		}
		response, err := conn.send(r)
		if err == nil || tries == maxTries || !unprocessed(err) {
			return response, err
		}
		if r.GetBody != nil {
			r = new(*r)
			if r.Body, err = r.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// unprocessed knows two of HTTP/2's errors by their text, since net/http does not export them.
func unprocessed(err error) bool {
	var reset http2.StreamError
	return errors.As(err, &reset) && reset.Code == http2.ErrCodeRefusedStream ||
		strings.HasSuffix(err.Error(), "graceful shutdown GOAWAY") || strings.HasPrefix(err.Error(), "http2: client conn ")
}

// send uses up a reservation.
func (c *upstreamConn) send(r *http.Request) (*http.Response, error) {
	client := clientOf(r.Context())
	body := &replyBody{flow: c.flow, ended: func() { c.release(client == nil) }}
	if trace := httptrace.ContextClientTrace(r.Context()); trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: c.flow})
	}
	if client != nil {
		body.client = client.address
	} else {
		ctx, cancel := context.WithCancel(r.Context())
		stop := context.AfterFunc(c.alive, cancel)
		r, body.ended = r.WithContext(ctx), func() { stop(); cancel(); c.release(true) }
	}
	if err := r.Context().Err(); err != nil && r.Body == nil {
		c.Release()
		body.ended()
		return nil, err
	}
	response, err := c.RoundTrip(r)
	if err != nil {
		body.ended()
		return nil, err
	}
	if response.StatusCode == http.StatusUnauthorized {
		c.stopSharing()
	}
	body.ReadCloser, response.Body = response.Body, body
	c.flow.note(body, 0, true, time.Now())
	return response, nil
}

// Close closes every connection, and so ends the requests that are under way.
func (t *Transport) Close() {
	t.CloseIdleConnections()
	t.dialer.CloseAll()
}

// CloseIdleConnections closes each connection once it carries no request. Later requests get new ones.
func (t *Transport) CloseIdleConnections() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.conns {
		c.shared = false
		c.addUsers(0)
	}
	for client := range t.clients {
		t.detach(client, func(*upstreamConn) bool { return true })
	}
}
