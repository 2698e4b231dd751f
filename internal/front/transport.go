package front

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/utils/lru"

	"breakwater.dev/breakwater/internal/replay"
)

const maxTokens = 16384

// Transport carries callers' requests upstream.
type Transport struct {
	proxy  func(*http.Request) (*url.URL, error)
	dialer *connrotation.Dialer
	pools  atomic.Pointer[pools]
	// tokens holds a hash of each token that upstream has accepted. It grants nothing.
	tokens *lru.Cache
}

// pools are the connections made under one TLS configuration.
type pools struct {
	// accepted and untried prefer HTTP/2, and open another connection when one has
	// no stream to spare. They are apart because the API server retires a connection
	// after one anonymous or wrong token, which would let anyone slow every caller.
	//
	// Short requests would cost a little less over HTTP/1.1, but would then spread over
	// many connections. While a control plane is upgraded, those reach servers of different
	// versions, and one may answer 404 for a kind that another's discovery has offered.
	accepted, untried *http.Transport
	// upgradable speaks HTTP/1.1, which SPDY and WebSocket need.
	upgradable *http.Transport
}

// NewTransport returns a transport that trusts the server as config does. It
// takes no token, certificate or plugin from config: client-go's own transport
// would lend them to any request that came without.
func NewTransport(config *rest.Config) (*Transport, error) {
	t := NewTLSTransport(nil, config.Proxy)
	if err := t.Trust(config); err != nil {
		return nil, err
	}
	return t, nil
}

// Trust makes new requests trust the server as config does. Those under way keep their connections.
func (t *Transport) Trust(config *rest.Config) error {
	tlsConfig, err := rest.TLSConfigFor(rest.AnonymousClientConfig(config))
	if err == nil {
		t.pools.Swap(t.newPools(tlsConfig)).closeIdle()
	}
	return err
}

// NewTLSTransport returns a transport with the given TLS settings. Either argument may be nil.
func NewTLSTransport(tlsConfig *tls.Config, proxy func(*http.Request) (*url.URL, error)) *Transport {
	if proxy == nil {
		proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	// The timeouts here and in newPools are client-go's, so the front waits as long as a direct client would.
	dialer := &net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return yieldingConn{conn}, nil
	}
	t := &Transport{proxy: proxy, dialer: connrotation.NewDialer(dial), tokens: lru.New(maxTokens)}
	t.pools.Store(t.newPools(tlsConfig))
	return t
}

func (t *Transport) newPools(tlsConfig *tls.Config) *pools {
	build := func(http2 bool) *http.Transport {
		pool := &http.Transport{
			Proxy:               t.proxy,
			DialContext:         t.dialer.DialContext,
			TLSClientConfig:     tlsConfig.Clone(),
			TLSHandshakeTimeout: 10 * time.Second,
			MaxIdleConnsPerHost: 100,
			IdleConnTimeout:     time.Minute,
			DisableCompression:  true, // The encoding is for the caller and upstream to agree on.
			Protocols:           &http.Protocols{},
			HTTP2: &http.HTTP2Config{
				SendPingTimeout: 30 * time.Second, PingTimeout: 15 * time.Second,
				// The connection's own window is a thousand times as large, so a caller who stops reading holds up no other.
				MaxReceiveBufferPerStream: replyWindow,
			},
		}
		pool.Protocols.SetHTTP1(true)
		pool.Protocols.SetHTTP2(http2)
		return pool
	}
	return &pools{accepted: build(true), untried: build(true), upgradable: build(false)}
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	pools := t.pools.Load()
	if isUpgrade(r) {
		return pools.upgradable.RoundTrip(r)
	}
	r = withoutRetryInvitation(r)
	if r.GetBody == nil && r.Body != nil {
		// net/http sends a write again only if the API server has said that it did not process
		// it, as it does for the requests in flight when it retires a connection.
		var recording *replay.Recording
		r, recording = replay.Record(r)
		defer recording.Release()
	}
	token, bearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !bearer || token == "" || strings.Contains(token, " ") {
		return pools.untried.RoundTrip(r)
	}

	pool, key := pools.untried, sha256.Sum256([]byte(token))
	_, known := t.tokens.Get(key)
	if known {
		pool = pools.accepted
	}
	response, err := pool.RoundTrip(r)
	switch {
	case err != nil:
	case response.StatusCode == http.StatusUnauthorized:
		t.tokens.Remove(key)
	case !known && provesAuthentication(response.StatusCode):
		t.tokens.Add(key, nil)
	}
	return response, err
}

// provesAuthentication is false for the codes that the API server, or a proxy before it, also gives to strangers.
func provesAuthentication(code int) bool {
	return code != http.StatusForbidden && code != http.StatusTooManyRequests && code < http.StatusInternalServerError
}

// withoutRetryInvitation hides the headers that net/http takes as leave to repeat a write whose
// outcome is unknown. It looks for their canonical names, and sends them under any.
func withoutRetryInvitation(r *http.Request) *http.Request {
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, present := r.Header[name]; present {
			r = r.Clone(r.Context())
			delete(r.Header, name)
			r.Header[strings.ToLower(name)] = values
		}
	}
	return r
}

// Close closes every connection, and so ends the requests that are under way.
func (t *Transport) Close() {
	t.CloseIdleConnections()
	t.dialer.CloseAll()
}

// CloseIdleConnections closes the connections that carry no request.
func (t *Transport) CloseIdleConnections() { t.pools.Load().closeIdle() }

func (p *pools) closeIdle() {
	p.accepted.CloseIdleConnections()
	p.untried.CloseIdleConnections()
	p.upgradable.CloseIdleConnections()
}
