package upstream

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// put writes a Secret, and waits until Breakwater has seen it. Breakwater may show no row for it, so a later Secret marks the spot.
func put(t *testing.T, secret *corev1.Secret) {
	t.Helper()
	harness.Must(t, front.Put(t.Context(), secret))
	settle(t, secret.Name)
}

func settle(t *testing.T, name string) {
	t.Helper()
	_, err := front.Add(t.Context(), name+"-mark", &rest.Config{Host: "https://" + harness.NewPort(t).Address()})
	harness.Must(t, errors.Join(err, front.Remove(t.Context(), name+"-mark")))
}

// secretOf returns a routed Secret for direct, and its client. With plugin, the Secret does not hold the client's token.
func secretOf(name string, direct *rest.Config, plugin, named bool) (*corev1.Secret, *rest.Config) {
	client := front.Route(direct)
	if named {
		proxy := *front.ProxyURL
		proxy.User = url.User(name)
		client.Proxy = http.ProxyURL(&proxy)
	}
	written := rest.CopyConfig(client)
	if plugin {
		written.BearerToken, written.ExecProvider = "", &clientcmdapi.ExecConfig{Command: "plugin"}
	}
	return bed.Secret(name, written), client
}

// behindProxy gives a routed Secret a proxy of its own, as "connect" records one. It returns the count of that proxy's tunnels.
func behindProxy(t *testing.T, secret *corev1.Secret) *atomic.Int32 {
	var tunnels atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tunnels.Add(1)
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		if _, err := io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"); err == nil {
			harness.Splice(conn, strings.TrimPrefix(other.URL, "https://"))
		}
	}))
	t.Cleanup(proxy.Close)
	var config struct{ ProxyURL string }
	harness.Must(t, json.Unmarshal(secret.Data["config"], &config))
	secret.Annotations = map[string]string{"breakwater.dev/connection": fmt.Sprintf(
		`{"version": 1, "before": {"proxyUrl": %q}, "after": {"proxyUrl": %q, "serverName": %q}}`, proxy.URL, config.ProxyURL, bed.ServerName)}
	return &tunnels
}

func newUser(t *testing.T, name string) harness.User {
	t.Helper()
	user, err := other.NewUser(t.Context(), name, harness.Rule("*", "*", "*"))
	harness.Must(t, err)
	return user
}

func TestOneSecretsProxyCarriesNoRequestOfAnother(t *testing.T) {
	t.Parallel()
	tenant := newUser(t, "tenant")
	// /livez starts no cluster, so the tunnels that the proxy counts are those of callers.
	const path = "/livez"
	remove := func(t *testing.T, first, _ *corev1.Secret) {
		harness.Must(t, hub.Client.CoreV1().Secrets(bed.Namespace).Delete(t.Context(), first.Name, metav1.DeleteOptions{}))
		settle(t, first.Name)
	}
	changes := map[string]func(t *testing.T, first, second *corev1.Secret){
		"deleted": remove,
		"malformed": func(t *testing.T, first, _ *corev1.Secret) {
			first = first.DeepCopy()
			first.Data["config"] = first.Data["config"][1:]
			put(t, first)
		},
		"unselected": func(t *testing.T, first, _ *corev1.Secret) {
			first = first.DeepCopy()
			first.Labels["elsewhere"] = "true"
			put(t, first)
		},
	}
	for _, kind := range []string{"token", "plugin", "named-plugin"} {
		for change, apply := range changes {
			t.Run(kind+" "+change, func(t *testing.T) {
				t.Parallel()
				direct, name := other.at(t, other.argo), kind+"-"+change
				first, client := secretOf(name+"-b", direct, kind != "token", kind == "named-plugin")
				direct.BearerToken = tenant.Token
				// Its name sorts first, so it counts as the older if both were made in the same second.
				second, tenants := secretOf(name+"-a", direct, kind == "named-plugin", kind == "named-plugin")
				tunnels := behindProxy(t, second)
				put(t, first)
				put(t, second)
				get(t, client, path, http.StatusOK)

				apply(t, first, second)
				if reply, err := harness.Get(t.Context(), client, path); err == nil && reply.Status == http.StatusOK {
					t.Error("a request with no usable Secret of its own went through")
				}
				put(t, first)
				get(t, client, path, http.StatusOK)
				if n := tunnels.Load(); n > 0 {
					t.Fatalf("the second Secret's proxy got %d tunnels for the first's requests", n)
				}
				if get(t, tenants, path, http.StatusOK); tunnels.Load() == 0 {
					t.Error("the second Secret's requests do not take its proxy")
				}
				awaitMetric(t, front.Breakwater, "breakwater_findings", "rule=conflicting-secrets", "cluster="+strings.TrimPrefix(direct.Host, "https://"))
			})
		}
	}
	t.Run("an older Secret's server is edited", func(t *testing.T) {
		t.Parallel()
		older, _ := secretOf("edited-a", other.at(t, tenant), false, false)
		newer, client := secretOf("edited-b", other.at(t, other.argo), false, false)
		tunnels := behindProxy(t, older)
		put(t, older)
		put(t, newer)
		older.Data["server"] = newer.Data["server"]
		put(t, older)
		if get(t, client, path, http.StatusOK); tunnels.Load() > 0 {
			t.Error("its proxy got the newer Secret's request")
		}
	})
}

func TestAnotherSecretCostsAClientNothing(t *testing.T) {
	ctx, neighbour := t.Context(), newUser(t, "neighbour")
	reports := backend.New(t, other.Cluster, backend.Options{Group: "reports.example.com"})
	harness.Must(t, reports.Register(ctx))
	harness.Must(t, other.InstallCRDs(ctx, reports.CRD()))
	harness.Must(t, reports.WaitOutage(ctx))
	get(t, other.Config(other.argo), "/openapi/v2", http.StatusServiceUnavailable)
	// Only now: if another test had asked for v2 before the outage, it would be frozen and not 503.
	t.Parallel()

	for name, spoil := range map[string]func(*rest.Config){
		"openapi":     func(c *rest.Config) { c.Host += "/openapi" },
		"api":         func(c *rest.Config) { c.Host += "/api" },
		"outdated-ca": func(c *rest.Config) { c.CAData = hub.Authority.PEM },
		"same-token":  func(c *rest.Config) { c.CAData, c.BearerToken = hub.Authority.PEM, other.argo.Token },
		"dead-token":  func(c *rest.Config) { c.BearerToken = "expired" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			direct := other.at(t, other.argo)
			spoilt := rest.CopyConfig(direct)
			spoilt.BearerToken = neighbour.Token
			spoil(spoilt)
			older, _ := secretOf(name+"-a", spoilt, false, false)
			newer, client := secretOf(name+"-b", direct, false, false)
			put(t, older)
			put(t, newer)
			harness.Eventually(t, "the schema", func() error {
				reply, err := harness.Get(t.Context(), client, "/openapi/v2")
				if err == nil && !bytes.Contains(reply.Body, []byte(other.group)) {
					return fmt.Errorf("%d %.200s", reply.Status, reply.Body)
				}
				return err
			})

			kept := metav1.ObjectMeta{Name: name, Annotations: map[string]string{"helm.sh/resource-policy": "keep"}}
			_, err := other.Client.CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{ObjectMeta: kept}, metav1.CreateOptions{})
			harness.Must(t, err)
			reply, err := harness.Do(t.Context(), client, http.MethodDelete, "/api/v1/namespaces/default/secrets/"+name, nil)
			if harness.Must(t, err); !strings.Contains(reply.Header.Get("Warning"), "keep") {
				t.Errorf("a delete went round the guards: %d %v", reply.Status, reply.Header)
			}
		})
	}
}
