package argocd

import (
	"cmp"
	"net/url"
	"strings"
	"testing"

	"breakwater.dev/breakwater/internal/certs"
)

const clusterCA = "-----BEGIN CERTIFICATE-----\nb3du\n-----END CERTIFICATE-----\n"

func newCA(t *testing.T) string {
	provider, err := certs.SelfSigned(t.Context(), "", certs.Leaf{})
	if err != nil {
		t.Fatal(err)
	}
	return string(provider.CABundle())
}

// No Service can be asked, as after an uninstall.
func TestARouteMadeByHandIsToldFromOthersAndUndone(t *testing.T) {
	asSavedOnWindows := strings.TrimSpace(strings.ReplaceAll(newCA(t), "\n", "\r\n"))
	const usersCA = "-----BEGIN CERTIFICATE-----\ndXNlcg==\n-----END CERTIFICATE-----\n"
	routes := Routes{Known: []Breakwater{{ProxyURL: &url.URL{Scheme: "http", Host: "breakwater.breakwater.svc"}}}}
	for route, want := range map[Route]*Route{
		{ProxyURL: "http://breakwater.breakwater.svc.cluster.local:8080", ServerName: "breakwater.breakwater.svc", CAData: clusterCA + asSavedOnWindows}: {CAData: clusterCA},
		{ProxyURL: "http://prod@breakwater.breakwater:8080", ServerName: "kubernetes.default.svc", CAData: clusterCA}:                                    {ServerName: "kubernetes.default.svc", CAData: clusterCA},
		{ProxyURL: "http://gone.elsewhere.svc:8080", ServerName: "gone.elsewhere.svc", CAData: usersCA}:                                                  {},
		{ProxyURL: "http://edge.example.test:8080", ServerName: "edge.example.test", CAData: asSavedOnWindows}:                                           {},
		{ProxyURL: "http://egress.proxies.svc:3128", CAData: asSavedOnWindows}:                                                                           nil,
		{ProxyURL: "http://egress.proxies.svc:3128", ServerName: "vcluster.team.svc", CAData: clusterCA}:                                                 nil,
		{ProxyURL: "http://master:3128", ServerName: "master", CAData: clusterCA}:                                                                        nil,
	} {
		secret, err := Reroute(secretWith("https://prod.test", "{}"), route)
		if err != nil {
			t.Fatal(err)
		}
		direct, via, err := routes.Direct(t.Context(), secret)
		if err != nil || (via != nil) != (want != nil) || direct != *cmp.Or(want, &route) {
			t.Errorf("%s with %q leads to %v, and becomes %+v: %v", route.ProxyURL, route.ServerName, via, direct, err)
		}
	}
}
