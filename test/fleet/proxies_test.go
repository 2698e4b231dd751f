package fleet

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// newProxy is the only way to hidden, an address on which nothing listens: it leads tunnels for that to server.
func newProxy(t *testing.T, hidden, server string) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != hidden {
			http.Error(w, "not the cluster", http.StatusForbidden)
			return
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		if _, err := io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"); err == nil {
			harness.Splice(conn, server)
		}
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func (f *fleet) testProxies(t *testing.T) {
	p := f.healthy
	t.Run("one that was there before is used", func(t *testing.T) {
		direct, hidden := p.Config(p.argo), harness.NewPort(t).Address()
		direct.Host = "https://" + hidden
		if _, err := harness.Get(t.Context(), direct, "/api"); err == nil {
			t.Fatal("the cluster answers without its proxy")
		}
		routed := f.front.Route(direct)
		secret := bed.Secret("behind-proxy", routed)
		secret.Annotations = map[string]string{"breakwater.dev/connection": fmt.Sprintf(
			`{"version": 1, "before": {"proxyUrl": %q}, "after": {"proxyUrl": %q, "serverName": %q}}`,
			newProxy(t, hidden, strings.TrimPrefix(p.URL, "https://")), f.front.ProxyURL, bed.ServerName)}
		harness.Must(t, f.front.Put(t.Context(), secret))
		harness.Must(t, f.front.Wake(t.Context(), "behind-proxy", routed))
	})
	t.Run("one that leads to the front under another address is not", func(t *testing.T) {
		balancer := newRelay(t, f.front.ProxyURL.String())
		routed := f.front.Route(newRelay(t, p.URL).Route(p.Config(p.argo)))
		routed.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: balancer.Address()})
		harness.Must(t, f.front.Put(t.Context(), bed.Secret("balanced", routed)))
		harness.Must(t, f.front.Wake(t.Context(), "balanced", routed))
	})
}
