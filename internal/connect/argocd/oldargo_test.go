package argocd

import (
	"net/url"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

func TestWhichVersionsReadProxyURL(t *testing.T) {
	const digest = "@sha256:2140000000000000000000000000000000000000000000000000000000000000"
	for _, test := range []struct{ image, label, flag, want string }{
		{image: "argocd:v2.11.2", want: "no"},
		{image: "argocd:v2.13.9", label: "v3.0.0", want: "no"},
		{image: "argocd:v2.9.0" + digest, want: "no"},
		{image: "argo-cd:2.12.4-debian-12-r1", want: "no"},
		{image: "argocd:v2.14.0-rc1", want: "yes"},
		{image: "mirror.test:5000/argocd:v3.5.1", want: "yes"},
		{image: "argocd" + digest, label: "v2.11.2", want: "no"},
		{image: "argocd:v3.0.0", flag: "2.11", want: "no"},
		{image: "argocd:latest", flag: "v3.1.0", want: "yes"},
		{image: "argocd:latest", want: "give --argocd-version"},
		{image: "mirror.test:5000/argocd" + digest, want: "give --argocd-version"},
		{image: "distribution:v1.12.3", want: "give --argocd-version"},
		{image: "argocd:2024.06.01", want: "give --argocd-version"},
		{image: "argocd:v3.0.0", flag: "new", want: "must be a version"},
	} {
		var controller connect.Workload
		controller.Labels = map[string]string{connect.ComponentLabel: controllerComponent, "app.kubernetes.io/version": test.label}
		controller.Spec.Template.Spec.Containers = []corev1.Container{{Name: "sidecar", Image: "sidecar:v4.0.0"}, {Name: controllerComponent, Image: test.image}}
		by, err := (&ArgoCD{}).routerFor([]connect.Workload{controller}, test.flag)
		got := map[bool]string{true: "yes", false: "no"}[by == byProxyURL{}]
		if err != nil && len(test.want) > 3 && strings.Contains(err.Error(), test.want) {
			continue
		}
		if err != nil || got != test.want {
			t.Errorf("%+v: got %s, %v", test, got, err)
		}
	}
}

func clustersAt(servers ...string) (all []argocd.ManagedCluster) {
	for _, server := range servers {
		all = append(all, argocd.ManagedCluster{Server: server})
	}
	return all
}

func TestNoProxyLeavesOnlyConnectedClustersToTheFront(t *testing.T) {
	connected := []string{"https://a1.gr7.eu-west-1.eks.amazonaws.com", "https://10.1.0.1:6443", "https://api.prod.example.com:6443"}
	direct := []string{"https://b2.gr7.us-east-2.eks.amazonaws.com", "https://10.1.0.2:6443", "https://10.1.0.1:8443", "https://[2001:db8::1]", "https://rancher.example.com/k8s/clusters/c-1"}
	own := &url.URL{Scheme: "https", Host: "10.96.0.1:443"}
	noProxy, err := noProxyFor(&proxyRecord{Servers: connected, Direct: []string{"vault.example.com"}},
		append(clustersAt(append(direct, connected...)...), argocd.ManagedCluster{Server: argocd.InCluster}), own,
		[]string{"sh", "-c", "controller --repo-server=cd-repo-server:8081 --redis cd-redis:6379"},
		map[string]string{"OTLP": "traces.example.com:4317", "no_proxy": "old.test, .example.com", "URL": "redis://user:1234@cache"})
	if err != nil {
		t.Fatal(err)
	}
	for want, addresses := range map[bool][]string{true: connected, false: append(direct, own.String(),
		"https://cd-repo-server:8081", "https://cd-redis:6379", "https://argocd-repo-server:8081", "https://traces.example.com:4317", "https://old.test",
		"https://vault.example.com", "https://sts.eu-west-1.amazonaws.com", "https://oauth2.googleapis.com", "https://login.microsoftonline.com",
		"https://192.168.7.7:6443", "https://added-later.example.org", "https://other.ns.svc",
	)} {
		for _, address := range addresses {
			if parsed, _ := url.Parse(address); connect.IsProxied(noProxy, parsed) != want {
				t.Errorf("%s goes through the proxy: %v, with %s", address, !want, noProxy)
			}
		}
	}
	if strings.Contains(noProxy, "user") {
		t.Errorf("%s holds part of a password", noProxy)
	}
}

func TestNoProxyRefusesWhatItCannotSay(t *testing.T) {
	for want, servers := range map[string][]string{
		"share an address": {"https://rancher.test/c-1", "https://rancher.test/c-2"},
		"cannot tell":      {"https://prod.example.test", "https://example.test"},
		"loopback":         {"https://127.0.0.1:6443"},
	} {
		if _, err := noProxyFor(&proxyRecord{Servers: servers[:1]}, clustersAt(servers...), nil, nil, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", servers, err, want)
		}
	}
}

func TestAnOldArgoCDsSecretWorksBothWays(t *testing.T) {
	config := `{"bearerToken": "t", "tlsClientConfig": {` + caData("own\n") + `}}`
	// The second is as a downgrade of Argo CD leaves it.
	for _, secret := range []corev1.Secret{remote(config), mustConnect(t, remote(config), "front")} {
		changed, err := connected(&secret, frontNamed("front"), byEnvironment{})
		if err != nil {
			t.Fatal(err)
		}
		wantConfig(t, changed, `{"bearerToken": "t", "tlsClientConfig": {`+caData("own\nCA of front\n")+`}}`)
		wantConfig(t, mustDisconnect(t, *changed), config)
	}
	if _, err := connected(new(remote(`{}`)), frontNamed("front"), byEnvironment{}); err == nil || !strings.Contains(err.Error(), "public roots") {
		t.Errorf("with no CA: %v", err)
	}
}
