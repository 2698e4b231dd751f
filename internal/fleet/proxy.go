package fleet

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"breakwater.dev/breakwater/internal/front"
)

// probeTimeout is what the transports allow for a dial and a handshake.
const probeTimeout = 20 * time.Second

// proxyChoice uses the proxy that a route or the environment names, unless that is a Breakwater.
// A load balancer or an alias can hide that, so it asks the proxy once, before any request goes through it.
type proxyChoice struct {
	named     func(*http.Request) (*url.URL, error)
	tlsConfig *tls.Config
	// isBreakwater is nil until the proxy has answered.
	isBreakwater atomic.Pointer[bool]
}

func newProxyChoice(r route, tlsConfig *tls.Config) *proxyChoice {
	choice := &proxyChoice{named: utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment), tlsConfig: tlsConfig}
	if proxy, err := url.Parse(r.proxy); err == nil && r.proxy != "" {
		choice.named = http.ProxyURL(proxy)
	}
	return choice
}

func (p *proxyChoice) choose(r *http.Request) (*url.URL, error) {
	proxy, err := p.named(r)
	if err != nil || proxy == nil || proxy.Scheme == "socks5" {
		return proxy, err
	}
	if p.isBreakwater.Load() == nil {
		if err := p.probe(r, proxy); p.isBreakwater.Load() == nil {
			return nil, err
		}
	}
	if *p.isBreakwater.Load() {
		return nil, nil
	}
	return proxy, nil
}

// probe asks for the tunnel that r needs, notes who answers, and hangs up.
func (p *proxyChoice) probe(r *http.Request, proxy *url.URL) error {
	transport := &http.Transport{
		Proxy: http.ProxyURL(proxy), TLSClientConfig: p.tlsConfig.Clone(), TLSHandshakeTimeout: probeTimeout / 2,
		OnProxyConnectResponse: func(_ context.Context, _ *url.URL, _ *http.Request, answer *http.Response) error {
			p.isBreakwater.Store(new(answer.Header.Get("Server") == front.TunnelServer))
			return errors.New("the tunnel is not needed")
		},
	}
	// This also ends a dial that is still under way.
	defer transport.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(r.Context(), probeTimeout)
	defer cancel()
	request := &http.Request{Method: http.MethodHead, URL: &url.URL{Scheme: "https", Host: r.URL.Host}, Header: http.Header{}}
	_, err := transport.RoundTrip(request.WithContext(ctx)) //nolint:bodyclose // The hook above fails every request.
	return err
}
