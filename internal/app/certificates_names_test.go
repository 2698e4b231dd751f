package app

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"testing"

	"k8s.io/client-go/rest"
)

func TestEveryNameOfTheOwnAPIServerIsATarget(t *testing.T) {
	// Its certificate names example.com and 127.0.0.1, as that of AKS has a public name and the Service's address.
	upstream := httptest.NewTLSServer(http.NotFoundHandler())
	defer upstream.Close()
	account := &rest.Config{Host: upstream.URL}
	account.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: upstream.Certificate().Raw})
	dir := t.TempDir()
	targetsAfter := func(given string) []string {
		p := &process{ctx: t.Context(), Options: &Options{ProxyPort: 1, ProxyTargets: []string{given}}}
		p.CacheDir = dir
		targets, err := p.localTargets(account, &url.URL{Host: "api.test"})
		if err != nil {
			t.Fatal(err)
		}
		return targets
	}
	if got := targetsAfter("remote.test"); len(got) != 2 {
		t.Errorf("a front for another cluster took the targets %q", got)
	}
	for _, when := range []string{"up", "down"} {
		got := targetsAfter(ownClusterName)
		for _, want := range []string{"example.com", "127.0.0.1", "kubernetes.default.svc.cluster.local"} {
			if !slices.Contains(got, want+":443") {
				t.Errorf("with the API server %s, %q is not among %q", when, want, got)
			}
		}
		upstream.Close()
	}
}
