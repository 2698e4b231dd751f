package adopt_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/net/http/httpproxy"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/test/harness"
)

// editController patches the main container of Argo CD's controller.
func (a argoCD) editController(fields string) {
	_, err := a.cluster.Client.AppsV1().StatefulSets(a.namespace).Patch(a.t.Context(), "argocd-application-controller", types.StrategicMergePatchType,
		fmt.Appendf(nil, `{"spec": {"template": {"spec": {"containers": [{"name": "argocd-application-controller", %s}]}}}}`, fields), metav1.PatchOptions{})
	harness.Must(a.t, err)
}

// proxied returns those of the hosts that the controller would reach through a proxy.
func (a argoCD) proxied(hosts ...string) (found []string) {
	environment := map[string]string{}
	for _, container := range a.templates()[0].Spec.Containers {
		for _, variable := range container.Env {
			environment[variable.Name] = variable.Value
		}
	}
	proxyFor := (&httpproxy.Config{HTTPSProxy: environment["HTTPS_PROXY"], NoProxy: environment["NO_PROXY"]}).ProxyFunc()
	for _, host := range hosts {
		proxy, err := proxyFor(&url.URL{Scheme: "https", Host: host})
		harness.Must(a.t, err)
		if proxy != nil {
			found = append(found, host)
		}
	}
	return found
}

func TestConnectAnArgoCDThatHasNoProxyURL(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	argo := newArgoCD(t, c.Cluster, "argo-old")
	apply(t, c.Cluster, "{apiVersion: v1, kind: ConfigMap, metadata: {name: params, namespace: argo-old}, data: {repo.server: 'cd-repo-server:8081'}}")
	argo.editController(`"image": "argocd:v2.11.2", "env": [{"name": "NO_PROXY", "value": "mine.test"}, {"name": "KUBERNETES_SERVICE_HOST", "value": "` + publicName + `"},
		{"name": "REPO_SERVER", "valueFrom": {"configMapKeyRef": {"name": "params", "key": "repo.server"}}}]`)
	argo.addCluster("prod", "https://"+remoteName, argo.directConfig())
	argo.addCluster("staging", "https://staging.test:6443", argo.directConfig())
	before := argo.templates()
	wantProxied := func(want ...string) {
		t.Helper()
		if diff := cmp.Diff(want, argo.proxied(remoteName, publicName, "staging.test:6443", "cd-repo-server:8081", "mine.test", "vault.test")); diff != "" {
			t.Fatal(diff)
		}
	}

	connect := argo.connectCommand(c, "--wait=false", "--no-proxy=vault.test")
	wantText(t, succeeds(t, c.Cluster, append(connect, "--cluster=prod")...), "HTTPS_PROXY=http://"+c.proxy.Address(), "after you add a cluster")
	wantText(t, succeeds(t, c.Cluster, append(connect, "--cluster=prod")...), "Nothing to change")
	wantProxied(remoteName)
	if config := argo.config("prod"); config.ProxyURL != "" || config.TLS.ServerName != "" || !cmp.Equal(before[1:], argo.templates()[1:]) {
		t.Errorf("the Secret has the route %q, %q, or more than the controller has changed", config.ProxyURL, config.TLS.ServerName)
	}
	stored := argo.restConfig("prod")
	_, err := harness.ArgoSyncCluster(t.Context(), through(stored, c.proxy.Address(), stored.CAData), 1)
	harness.Must(t, err)
	stored.Host = c.URL
	_, err = harness.Get(t.Context(), stored, "/version")
	harness.Must(t, err)

	t.Log("Its own cluster needs no Secret, and has the address that its pods are given.")
	wantText(t, succeeds(t, c.Cluster, connect...), "breakwater-ca-bundle")
	wantProxied(remoteName, publicName)
	succeeds(t, c.Cluster, argo.command("disconnect", "--cluster=in-cluster")...)
	wantProxied(remoteName)

	t.Log("A cluster that is added later, and that NO_PROXY misses, shows in status.")
	argo.addCluster("later", "https://later.test", argo.directConfig())
	output, _ := breakwater(t, c.Cluster, "status", "--namespace="+argo.namespace)
	wantText(t, output.Stdout, "later: it is not connected, yet")
	succeeds(t, c.Cluster, append(connect, "--cluster=prod")...)
	if found := argo.proxied("later.test"); len(found) > 0 {
		t.Error("a second connect did not let the new cluster go direct")
	}

	succeeds(t, c.Cluster, argo.command("disconnect")...)
	if diff := cmp.Diff(before, argo.templates()) + cmp.Diff(argo.directConfig(), argo.config("prod")); diff != "" {
		t.Errorf("disconnect left this:\n%s", diff)
	}

	t.Log("After an upgrade of Argo CD, the Secret takes over from the environment.")
	succeeds(t, c.Cluster, append(connect, "--cluster=prod")...)
	argo.editController(`"image": "argocd:latest"`)
	_, err = breakwater(t, c.Cluster, append(connect, "--cluster=prod")...)
	wantError(t, err, "give --argocd-version")
	succeeds(t, c.Cluster, append(connect, "--cluster=prod", "--argocd-version=2.14")...)
	wantProxied()
	if got := argo.config("prod").ProxyURL; !strings.HasSuffix(got, c.proxy.Address()) {
		t.Errorf("proxyUrl is %q", got)
	}

	t.Log("A proxy that the controller has already is not taken from it.")
	succeeds(t, c.Cluster, argo.command("disconnect")...)
	argo.editController(`"image": "argocd:v2.13.0", "env": [{"name": "https_proxy", "value": "http://corporate.test:3128"}]`)
	unchanged := argo.secret("prod").ResourceVersion
	_, err = breakwater(t, c.Cluster, append(connect, "--cluster=prod")...)
	wantError(t, err, "already has HTTPS_PROXY")
	if argo.secret("prod").ResourceVersion != unchanged {
		t.Error("the Secret changed")
	}
}
