package harness

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"k8s.io/client-go/rest"
)

// Intercept handles each request on a Link. It calls upstream to pass one on.
type Intercept func(w http.ResponseWriter, r *http.Request, upstream http.Handler)

// NewLink starts a link to a cluster that lasts as long as the test. Unless intercept is nil, an HTTPS proxy
// lies at its far end, in which the test can watch or change requests. That passes tokens on, and holds no credentials.
func NewLink(t testing.TB, cluster *Cluster, intercept Intercept) *Link {
	t.Helper()
	target := cluster.URL
	if intercept != nil {
		target = NewInterceptor(t, cluster, "127.0.0.1", intercept)
	}
	link, err := StartLink(target)
	Must(t, err)
	t.Cleanup(link.Close)
	link.cluster = cluster
	return link
}

// NewInterceptor starts that HTTPS proxy alone, on one of this machine's addresses.
func NewInterceptor(t testing.TB, cluster *Cluster, host string, intercept Intercept) (serverURL string) {
	t.Helper()
	target, err := url.Parse(cluster.URL)
	Must(t, err)
	quiet := log.New(io.Discard, "", 0)
	upstream := httputil.NewSingleHostReverseProxy(target)
	upstream.ErrorLog = quiet
	anonymous := cluster.Config(User{})
	anonymous.DisableCompression = true
	upstream.Transport, err = rest.TransportFor(anonymous)
	Must(t, err)

	pair, err := cluster.Authority.Server(host)
	Must(t, err)
	certificate, err := pair.TLS()
	Must(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { intercept(w, r, upstream) }))
	server.Listener.Close()
	server.Listener, err = net.Listen("tcp", net.JoinHostPort(host, "0"))
	Must(t, err)
	server.TLS, server.EnableHTTP2, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{certificate}}, true, quiet
	server.StartTLS()
	t.Cleanup(func() {
		// Close alone would wait for open watches.
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// Config returns a new configuration with which user goes through a link from NewLink.
func (l *Link) Config(user User) *rest.Config { return user.config(l.URL, l.cluster.Authority.PEM) }

// Upstream returns Breakwater's account's way through the link, for BreakwaterOptions.Upstream.
func (l *Link) Upstream(t testing.TB) *rest.Config {
	t.Helper()
	account, err := l.cluster.BreakwaterAccount(t.Context())
	Must(t, err)
	return l.Config(account)
}
