package front

import (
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
	"k8s.io/utils/lru"
)

const maxTokens = 16384

// Transport carries callers' requests upstream.
type Transport struct {
	proxy func(*http.Request) (*url.URL, error)
	pools atomic.Pointer[pools]
	// tokens holds a hash of each token that upstream has accepted. It grants nothing.
	tokens *lru.Cache
}

// pools are the connections made under one TLS configuration.
type pools struct {
	// accepted and untried prefer HTTP/2, and open another connection when one has
	// no stream to spare. They are apart because the API server retires a connection
	// after one anonymous or wrong token, which would let anyone slow every caller.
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
		t.pools.Swap(newPools(tlsConfig, t.proxy)).closeIdle()
	}
	return err
}

// NewTLSTransport returns a transport with the given TLS settings. Either argument may be nil.
func NewTLSTransport(tlsConfig *tls.Config, proxy func(*http.Request) (*url.URL, error)) *Transport {
	if proxy == nil {
		proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	t := &Transport{proxy: proxy, tokens: lru.New(maxTokens)}
	t.pools.Store(newPools(tlsConfig, proxy))
	return t
}

func newPools(tlsConfig *tls.Config, proxy func(*http.Request) (*url.URL, error)) *pools {
	build := func(http2 bool) *http.Transport {
		t := &http.Transport{
			Proxy:               proxy,
			DialContext:         (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext,
			TLSClientConfig:     tlsConfig.Clone(),
			TLSHandshakeTimeout: 10 * time.Second,
			MaxIdleConnsPerHost: 100,
			IdleConnTimeout:     time.Minute,
			DisableCompression:  true, // The encoding is for the caller and upstream to agree on.
			Protocols:           &http.Protocols{},
			HTTP2: &http.HTTP2Config{
				SendPingTimeout: 30 * time.Second, PingTimeout: 15 * time.Second,
				// This much is held for a caller who stops reading.
				MaxReceiveBufferPerStream: 1 << 20,
			},
		}
		t.Protocols.SetHTTP1(true)
		t.Protocols.SetHTTP2(http2)
		return t
	}
	return &pools{accepted: build(true), untried: build(true), upgradable: build(false)}
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	pools := t.pools.Load()
	if isUpgrade(r) {
		return pools.upgradable.RoundTrip(r)
	}
	r, settle := withReplayableBody(r)
	defer settle()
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
	case !known && response.StatusCode < http.StatusBadRequest:
		t.tokens.Add(key, nil)
	}
	return response, err
}

// CloseIdleConnections closes the connections that carry no request.
func (t *Transport) CloseIdleConnections() { t.pools.Load().closeIdle() }

func (p *pools) closeIdle() {
	p.accepted.CloseIdleConnections()
	p.untried.CloseIdleConnections()
	p.upgradable.CloseIdleConnections()
}
