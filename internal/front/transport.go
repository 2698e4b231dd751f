package front

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/util/httpstream"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// Transport carries callers' requests upstream.
type Transport struct {
	// multiplexed prefers HTTP/2, and opens another connection when one has no stream to spare.
	multiplexed *http.Transport
	// upgradable speaks HTTP/1.1, which SPDY and WebSocket need.
	upgradable *http.Transport
}

// NewTransport returns a transport that trusts the server as config does. It
// takes no token, certificate or plugin from config: client-go's own transport
// would lend them to any request that came without.
func NewTransport(config *rest.Config) (*Transport, error) {
	tlsConfig, err := rest.TLSConfigFor(rest.AnonymousClientConfig(config))
	if err != nil {
		return nil, err
	}
	return NewTLSTransport(tlsConfig, config.Proxy), nil
}

// NewTLSTransport returns a transport with the given TLS settings. Either argument may be nil.
func NewTLSTransport(tlsConfig *tls.Config, proxy func(*http.Request) (*url.URL, error)) *Transport {
	if proxy == nil {
		proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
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
	return &Transport{multiplexed: build(true), upgradable: build(false)}
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if httpstream.IsUpgradeRequest(r) {
		return t.upgradable.RoundTrip(r)
	}
	return t.multiplexed.RoundTrip(r)
}

// CloseIdleConnections closes the connections that carry no request.
func (t *Transport) CloseIdleConnections() {
	t.multiplexed.CloseIdleConnections()
	t.upgradable.CloseIdleConnections()
}
