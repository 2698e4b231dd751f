package adopt_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/test/harness"
)

// fleet is an Argo CD with a Secret of every kind, each for another address of the broken cluster.
type fleet struct {
	argoCD
	front  *harness.Breakwater
	proxy  *harness.Port
	direct map[string]argoConfig
}

const fleetService = "--service=fleet-front/breakwater"

func newFleet(t *testing.T, c *broken) fleet {
	f := fleet{argoCD: newArgoCD(t, c.Cluster, "argo-fleet"), proxy: harness.NewPort(t), direct: map[string]argoConfig{}}
	user, err := c.CertificateUser("argo", "system:masters")
	harness.Must(t, err)
	ca := argoTLS{CAData: c.Authority.PEM}
	gateway := harness.NewLink(t, c.Cluster, func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
		http.StripPrefix("/k8s/clusters/c-1", upstream).ServeHTTP(w, r)
	})
	installCRD(t, c.Cluster, applicationCRD)
	for name, config := range map[string]argoConfig{
		"token":       f.directConfig(),
		"path":        f.directConfig(),
		"git":         f.directConfig(),
		"certificate": {TLS: argoTLS{CAData: ca.CAData, CertData: user.Certificate.Cert, KeyData: user.Certificate.Key}},
		"plugin":      {Exec: &argoPlugin{Command: "never-run"}, TLS: ca},
		"expired":     {BearerToken: "expired", TLS: ca},
	} {
		server := gateway.URL + "/k8s/clusters/c-1"
		if name != "path" {
			relay, err := harness.StartLink(c.URL)
			harness.Must(t, err)
			t.Cleanup(relay.Close)
			server = "https://" + relay.Address()
		}
		f.direct[name] = config
		f.addCluster(name, server, config)
		apply(t, c.Cluster, fmt.Sprintf("{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: %s, namespace: %s}, spec: {destination: {name: %[1]s}}}", name, f.namespace))
	}
	f.label("git", "kustomize.toolkit.fluxcd.io/name")
	f.label("token", "env")

	rights, err := harness.RenderChart(t.Context(), "--set=fleet.argocdNamespace="+f.namespace, "--show-only=templates/fleet.yaml")
	harness.Must(t, err)
	apply(t, c.Cluster, rights)
	f.front = harness.NewBreakwater(t, c.Cluster, harness.BreakwaterOptions{Flags: []string{
		"--proxy-port=" + f.proxy.String(), "--argocd-namespace=" + f.namespace, "--tls-san=breakwater.fleet-front.svc",
	}})
	exposeAsPod(t, c.Cluster, "fleet-front", f.front, f.proxy)
	_, err = c.Client.CoreV1().Services("fleet-front").Patch(t.Context(), "breakwater", types.MergePatchType,
		[]byte(`{"metadata": {"annotations": {"breakwater.dev/argocd-namespace": "argo-fleet"}}}`), metav1.PatchOptions{})
	harness.Must(t, err)
	return f
}

func (f fleet) label(name, key string) {
	_, err := f.cluster.Client.CoreV1().Secrets(f.namespace).Patch(f.t.Context(), name, types.MergePatchType,
		fmt.Appendf(nil, `{"metadata": {"labels": {%q: "prod"}}}`, key), metav1.PatchOptions{})
	harness.Must(f.t, err)
}

func (f fleet) wantRouted(want ...string) {
	f.t.Helper()
	for name, direct := range f.direct {
		if config := f.config(name); slices.Contains(want, name) && config.ProxyURL == "" || !slices.Contains(want, name) && !cmp.Equal(direct, config) {
			f.t.Fatalf("only %q should be routed, and %s has the proxyUrl %q, or has changed otherwise", want, name, config.ProxyURL)
		}
	}
}

func (f fleet) sync(name string) {
	f.t.Helper()
	config, stored := f.restConfig(name), f.config(name)
	config.CertData, config.KeyData = stored.TLS.CertData, stored.TLS.KeyData
	config.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: f.proxy.Address()})
	_, err := harness.ArgoSyncCluster(f.t.Context(), config, 3)
	harness.Must(f.t, err)
}

func wantRows(t *testing.T, table string, rows ...string) {
	t.Helper()
	wantText(t, regexp.MustCompile(` {2,}`).ReplaceAllString(table, "|"), rows...)
}

func TestConnectAFleet(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	f := newFleet(t, c)
	run := func(status int, args ...string) string {
		t.Helper()
		output, err := breakwater(t, c.Cluster, args...)
		if output.ExitCode != status {
			t.Fatalf("%q ended with %d, want %d: %v\n%s", args, output.ExitCode, status, err, output.Stdout)
		}
		if text := output.Stdout + output.Stderr; strings.Contains(text, c.Admin.Token) || strings.Contains(text, "portforward.go") {
			t.Fatalf("%q printed a token, or an error of the port-forward:\n%s", args, text)
		}
		return output.Stdout + output.Stderr
	}
	connect, status := f.command("connect", fleetService), []string{"status", "--namespace=" + f.namespace, fleetService}

	run(0, append(connect, "--selector=env=prod")...)
	f.wantRouted("token")
	run(0, append(connect, "--cluster=path", "--cluster=certificate")...)
	f.wantRouted("token", "path", "certificate")
	run(0, f.command("disconnect", "--cluster=path", "--cluster=certificate")...)
	f.wantRouted("token")
	wantText(t, run(1, append(connect, "--all", "--token-file="+writeFile(t, "token", "t"))...), "must not be sent to others")
	wantText(t, run(1, f.command("disconnect", "--selector=")...), "--selector is empty")

	t.Log("One command connects all that pass, and names the others.")
	printed := run(1, append(connect, "--all")...)
	wantRows(t, printed, "token|unchanged", "path|connected", `certificate|connected|"argo" can read`, "plugin|connected", "NOT tried",
		"expired|failed", "git|left to its owner", "belongs to Flux", "2 of 6 clusters", "own cluster is left out")
	f.wantRouted("token", "path", "certificate", "plugin")
	for name, want := range map[string]string{"plugin": "normal", "expired": "", "git": ""} {
		application, err := c.Dynamic.Resource(schema.GroupVersionResource{Group: "argoproj.io", Version: "v1alpha1", Resource: "applications"}).
			Namespace(f.namespace).Get(t.Context(), name, metav1.GetOptions{})
		harness.Must(t, err)
		if got := application.GetAnnotations()["argocd.argoproj.io/refresh"]; got != want {
			t.Errorf("the Application %s has the refresh %q, want %q", name, got, want)
		}
	}
	f.sync("certificate")
	f.sync("path")

	t.Log("The printed fields, added by hand, are as good as connect.")
	forGit, err := breakwater(t, c.Cluster, append(connect, "--cluster=git", "--cluster=token", "-o", "fields")...)
	harness.Must(t, err)
	var fields struct {
		Config         json.RawMessage
		AppendToCAData string
	}
	byHand := f.direct["git"]
	harness.Must(t, yaml.Unmarshal([]byte(forGit.Stdout), &fields))
	harness.Must(t, json.Unmarshal(fields.Config, &byHand))
	wantText(t, forGit.Stdout, "the Secrets git, token.")
	byHand.TLS.CAData = slices.Concat(byHand.TLS.CAData, []byte(fields.AppendToCAData))
	f.setConfig("git", byHand)
	wantText(t, run(0, append(connect, "--cluster=git")...), "Nothing to change")
	f.sync("git")

	t.Log("A routed cluster with an Application is not served until Argo CD's requests arrive.")
	wantRows(t, run(1, status...), "plugin|breakwater|down", "no request of Argo CD's")
	withPlugin := through(f.restConfig("plugin"), f.proxy.Address(), f.front.CA())
	withPlugin.BearerToken = c.Admin.Token
	reply, err := harness.Get(t.Context(), withPlugin, "/api")
	harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))
	wantRows(t, run(0, status...), "git|breakwater|serving", "certificate|breakwater|serving", "expired|direct")

	t.Log("With Breakwater down, status says so, and disconnect works.")
	f.front.Kill()
	harness.Must(t, c.Client.DiscoveryV1().EndpointSlices("fleet-front").Delete(t.Context(), "breakwater", metav1.DeleteOptions{}))
	wantRows(t, run(1, status...), "git|breakwater|down", "not served: 5 of 7")
	wantRows(t, run(1, f.command("disconnect", "--all")...), "token|disconnected", "git|left to its owner", "may put the route back")
	f.wantRouted()
	run(0, status...)

	t.Log("What --force changed is not in Git, so nothing is left to do there.")
	run(0, append(connect, "--cluster=git", "--force", "--skip-check")...)
	f.wantRouted("git")
	run(0, f.command("disconnect")...)
	f.wantRouted()
}
