package adopt_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"breakwater.dev/breakwater/test/harness"
)

func TestConnectRescuesArgoCDAndDisconnectGoesBack(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	argo := newArgoCD(t, c.Cluster, "argo-remote")
	argo.addCluster("prod", c.URL, argo.directConfig())
	sync := func() error {
		_, err := harness.ArgoSync(t.Context(), argo.restConfig("prod"), harness.ArgoSyncOptions{
			Namespace: argo.namespace, Manifests: "{apiVersion: v1, kind: ConfigMap, metadata: {name: synced}}",
		})
		return err
	}
	wantError(t, sync(), "openapi")

	before, connect := argo.secret("prod"), argo.connectCommand(c, "--cluster=prod")
	shown := succeeds(t, c.Cluster, append(connect, "--dry-run")...)
	wantText(t, shown, `"admin" can read the schema`, `proxyUrl: "" -> "http://`+c.proxy.Address())
	if strings.Contains(shown, c.Admin.Token) {
		t.Error("the dry run shows the token")
	}
	forGit, err := breakwater(t, c.Cluster, append(connect, "-o", "yaml")...)
	harness.Must(t, err)
	if argo.secret("prod").ResourceVersion != before.ResourceVersion {
		t.Fatal("--dry-run or -o yaml changed the Secret")
	}

	wantText(t, succeeds(t, c.Cluster, connect...), "--namespace=argo-remote --cluster=prod")
	harness.Must(t, sync())
	connected := argo.secret("prod")
	wantText(t, succeeds(t, c.Cluster, connect...), "Nothing to change")
	if again, err := breakwater(t, c.Cluster, append(connect, "-o", "yaml")...); err != nil || again.Stdout != forGit.Stdout {
		t.Errorf("-o yaml prints something else once it is connected: %v", err)
	}
	apply(t, c.Cluster, forGit.Stdout)
	if now := argo.secret("prod"); !cmp.Equal(connected.Data, now.Data) || !cmp.Equal(connected.Annotations, now.Annotations) {
		t.Error("-o yaml differs from what connect did")
	}

	succeeds(t, c.Cluster, argo.command("disconnect")...)
	wantText(t, succeeds(t, c.Cluster, argo.command("disconnect")...), "Nothing to change")
	if diff := cmp.Diff(argo.directConfig(), argo.config("prod")); diff != "" || len(argo.secret("prod").Annotations) > 0 {
		t.Errorf("disconnect left %v, and this difference:\n%s", argo.secret("prod").Annotations, diff)
	}
	wantError(t, sync(), "openapi")
}

func TestConnectStopsBeforeItChangesAnything(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	direct := argoCD{cluster: c.Cluster}.directConfig()
	user, err := c.CertificateUser("argo")
	harness.Must(t, err)
	for name, test := range map[string]struct {
		server string
		config argoConfig
		flag   string
		want   string
	}{
		"certificate": {c.URL, argoConfig{TLS: argoTLS{CertData: user.Certificate.Cert, KeyData: user.Certificate.Key}}, "", "create serviceaccount"},
		"token":       {c.URL, argoConfig{BearerToken: "expired"}, "", "the token has expired"},
		"cluster":     {"https://" + harness.NewPort(t).Address(), direct, "", "--proxy-target"},
		"path":        {c.URL + "/clusters/one", direct, "", "https://HOST[:PORT]"},
		"dead":        {c.URL, direct, "--proxy-url=http://" + harness.NewPort(t).Address(), "connection refused"},
		"ca":          {c.URL, direct, "--ca-file=" + writeFile(t, "ca.crt", string(direct.TLS.CAData)), "--ca-file"},
		"name":        {c.URL, direct, "--tls-server-name=other.test", "add other.test to Breakwater's certificate"},
		"typo":        {c.URL, direct, "--cluster=pord", `which has ["in-cluster" "prod"]`},
	} {
		t.Run(name, func(t *testing.T) {
			argo := newArgoCD(t, c.Cluster, "argo-bad-"+name)
			argo.addCluster("prod", test.server, test.config)
			before := argo.secret("prod")
			_, err := breakwater(t, c.Cluster, argo.connectCommand(c, append([]string{"--cluster=prod"}, strings.Fields(test.flag)...)...)...)
			wantError(t, err, test.want)
			if argo.secret("prod").ResourceVersion != before.ResourceVersion {
				t.Error("the Secret changed")
			}
		})
	}
	_, err = breakwater(t, c.Cluster, "disconnect", "argocd", "--namespace=mistyped")
	wantError(t, err, "found no Argo CD")
	_, err = breakwater(t, c.Cluster, "disconnect")
	wantError(t, err, "disconnect argocd")
}

func TestConnectRunsNoCommandFromASecret(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	argo, marker := newArgoCD(t, c.Cluster, "argo-plugin"), filepath.Join(t.TempDir(), "ran")
	argo.addCluster("prod", c.URL, argoConfig{Exec: &argoPlugin{Command: "touch", Args: []string{marker}}})
	connect := argo.connectCommand(c, "--cluster=prod")
	wantText(t, succeeds(t, c.Cluster, append(connect, "--dry-run")...), "NOT tried")
	token := writeFile(t, "token", "\ufeff"+c.Admin.Token+"\r\n")
	wantText(t, succeeds(t, c.Cluster, append(connect, "--token-file="+token)...), `"admin" can read the schema`)
	if _, err := os.Stat(marker); err == nil {
		t.Error("the Secret's command ran")
	}
	if config := argo.config("prod"); config.Exec == nil || config.BearerToken != "" || config.ProxyURL != "http://prod@"+c.proxy.Address() {
		t.Errorf("the credentials changed, or the route does not name its Secret: %+v", config)
	}
}
