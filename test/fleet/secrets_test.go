package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// withPlugin moves config's token into a credential plugin. parents returns the ID of each process that has run it.
func withPlugin(t *testing.T, config *rest.Config, command string) (changed *rest.Config, parents func() []string) {
	t.Helper()
	const version = "client.authentication.k8s.io/v1beta1"
	path := filepath.Join(t.TempDir(), command)
	script := fmt.Sprintf(`#!/bin/sh
echo $PPID >> "$0.runs"
echo '{"apiVersion": %q, "kind": "ExecCredential", "status": {"token": %q}}'
`, version, config.BearerToken)
	harness.Must(t, os.WriteFile(path, []byte(script), 0o700))
	changed = rest.AnonymousClientConfig(config)
	changed.ExecProvider = &clientcmdapi.ExecConfig{APIVersion: version, Command: path, InteractiveMode: clientcmdapi.NeverExecInteractiveMode}
	return changed, func() []string {
		runs, _ := os.ReadFile(path + ".runs") // There is none before the first run.
		return strings.Fields(string(runs))
	}
}

// sync has Argo CD's engine load a cluster and apply a ConfigMap, and checks that it reached the right control plane.
func (f *fleet) sync(t *testing.T, name string, routed *rest.Config, p plane, options harness.ArgoSyncOptions) {
	t.Helper()
	// Argo CD tries again, and needs to while the first build is under way.
	options.Tries, options.Manifests = 120, "{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}}"
	result, err := harness.ArgoSync(t.Context(), routed, options)
	harness.Must(t, err)
	if !slices.Contains(result.Capabilities, p.group+"/v1/Widget") {
		t.Errorf("the engine found %v, and not the Widget of %s", result.Capabilities, p.group)
	}
	_, err = p.Client.CoreV1().ConfigMaps(cmp.Or(options.Namespace, "default")).Get(t.Context(), name, metav1.GetOptions{})
	harness.Must(t, err)
}

func (f *fleet) testEveryKindOfSecret(t *testing.T) {
	broken := f.broken
	if _, err := harness.ArgoSyncCluster(t.Context(), broken.Config(broken.argo), 1); err == nil || !strings.Contains(err.Error(), "openapi") {
		t.Fatalf("directly, the engine should lose the broken cluster over its schema: %v", err)
	}
	relayed := func(t *testing.T, user harness.User) *rest.Config {
		return newRelay(t, broken.URL).Route(broken.Config(user))
	}
	addAndSync := func(t *testing.T, name string, direct *rest.Config, p plane) *rest.Config {
		routed := f.add(t, name, direct)
		f.sync(t, name, routed, p, harness.ArgoSyncOptions{})
		return routed
	}

	t.Run("a bearer token", func(t *testing.T) {
		addAndSync(t, "token", relayed(t, broken.argo), broken)
		if row := f.await(t, "token", fleetstatus.Serving); !row.Routed || row.SchemaConfirmed.IsZero() || row.LastRequest.IsZero() {
			t.Errorf("its status is %+v", row)
		}
		harness.Eventually(t, "the cluster's finding, metrics and log lines", func() error {
			row, rowErr := f.front.Cluster(t.Context(), "token")
			metrics, err := f.front.Metrics(t.Context())
			switch {
			case err != nil || rowErr != nil:
				return errors.Join(err, rowErr)
			case row.WorstFinding == nil || metrics.Sum("breakwater_findings", "cluster=token", "rule=shadowed-crd") == 0:
				return fmt.Errorf("no finding: %+v", row)
			case metrics.Sum("breakwater_document_requests_total", "cluster=token", "result=current") == 0:
				return errors.New("no document is counted")
			case !strings.Contains(f.front.Log(), `cluster="token"`):
				return errors.New("the log does not name it")
			}
			return nil
		})
	})
	t.Run("a client certificate", func(t *testing.T) {
		addAndSync(t, "certificate", relayed(t, f.newCertificateUser(t, broken, "argocd-certificate")), broken)
	})
	for name, command := range map[string]string{"exec": "plugin", "aws": bed.AWSCommand} {
		t.Run("a credential plugin: "+name, func(t *testing.T) {
			direct, parents := withPlugin(t, relayed(t, broken.argo), command)
			addAndSync(t, name, direct, broken)
			if ran := parents(); len(ran) == 0 || slices.Contains(ran, strconv.Itoa(f.front.PID())) {
				t.Errorf("the engine must run the plugin, and Breakwater (%d) must not: it was run by %v", f.front.PID(), ran)
			}
		})
	}
	t.Run("two servers with paths on one host", func(t *testing.T) {
		g := newGateway(t, map[string]plane{"/k8s/clusters/c-1": f.healthy, "/k8s/clusters/c-11": broken})
		addAndSync(t, "path-healthy", g.config("/k8s/clusters/c-1", f.healthy.argo), f.healthy)
		routed := addAndSync(t, "path-broken", g.config("/k8s/clusters/c-11", broken.argo), broken)

		const document = "/openapi/v3/apis/apps/v1"
		moved := expectStatus(t, routed, document+"?hash=0", http.StatusMovedPermanently)
		if location := moved.Header.Get("Location"); !strings.HasPrefix(location, "/k8s/clusters/c-11"+document) {
			t.Errorf("a redirect leaves the cluster, for %s", location)
		}
	})
	t.Run("an account limited to a namespace", func(t *testing.T) {
		const team = "team"
		user, err := broken.ServiceAccount(t.Context(), team, "argocd-manager")
		harness.Must(t, err)
		harness.Must(t, bed.GrantIn(t.Context(), broken.Cluster, user, team, harness.Rule("*", "*", "*")))
		direct := relayed(t, user)
		expectStatus(t, direct, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", http.StatusForbidden)
		f.sync(t, "limited", f.add(t, "limited", direct), broken, harness.ArgoSyncOptions{Namespace: team, Namespaces: []string{team}})
	})
	t.Run("no CA", func(t *testing.T) {
		trusted, untrusted := relayed(t, broken.argo), newRelay(t, f.healthy.URL).Route(f.healthy.Config(f.healthy.argo))
		trusted.CAData, untrusted.CAData = nil, nil
		routed := f.add(t, "public", trusted)
		harness.Must(t, f.front.Wake(t.Context(), "public", routed))
		expectStatus(t, routed, "/openapi/v2", http.StatusOK)
		if reply := expectStatus(t, f.add(t, "private", untrusted), "/api", http.StatusServiceUnavailable); !strings.Contains(string(reply.Body), "unknown authority") {
			t.Errorf("a CA that is not among the system's roots gives %s", reply.Body)
		}
	})
	t.Run("no proxyUrl and no serverName, as before Argo CD 2.14", func(t *testing.T) {
		direct := relayed(t, broken.argo)
		direct.Host = strings.Replace(direct.Host, "127.0.0.1", "localhost", 1)
		direct.ServerName = "kubernetes.default.svc"
		harness.Must(t, f.front.Put(t.Context(), bed.Secret("old", direct)))
		byEnvironment := f.front.Route(direct)
		byEnvironment.ServerName = direct.ServerName
		harness.Must(t, f.front.Wake(t.Context(), "old", byEnvironment))
		expectStatus(t, byEnvironment, "/openapi/v2", http.StatusOK)
	})
	t.Run("Argo CD's own cluster", func(t *testing.T) {
		f.sync(t, "own", f.front.Route(f.hub.Config(f.hub.argo)), f.hub, harness.ArgoSyncOptions{})
		metrics, err := f.front.Metrics(t.Context())
		harness.Must(t, err)
		if metrics.Sum("breakwater_document_requests_total", "cluster=in-cluster", "result=current") == 0 {
			t.Error("its documents are not counted under its name")
		}
	})
}
