package discovery

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	clientdiscovery "k8s.io/client-go/discovery"
)

const clientGoAccept = clientdiscovery.AcceptV2NoPeer + "," + clientdiscovery.AcceptV2 + "," + clientdiscovery.AcceptV1

func keyFor(target, accept string) (Key, bool) {
	r := httptest.NewRequest(http.MethodGet, target, nil)
	r.Header.Set("Accept", accept)
	return KeyOf(r)
}

func TestRoutes(t *testing.T) {
	for target, want := range map[string]bool{
		"/version": true, "/version/": true, "/api": true, "/api/v1": true, "/apis?timeout=32s": true, "/apis/apps": true, "/apis/apps/v1/": true,
		"/": false, "/metrics": false, "/apisx": false, "/api/v2": false, "/api/v1/pods": false, "/apis/apps/v1/deployments": false,
		"/apis?pretty=true": false, "/apis//v1": false, "/apis/../v1": false, "/apis/apps/..": false, "/apis/a%3Fb": false,
	} {
		if _, got := keyFor(target, ""); got != want {
			t.Errorf("%s: got %t", target, got)
		}
	}
}

func TestForms(t *testing.T) {
	const json, reordered = "application/json", "application/json; as=APIGroupDiscoveryList; v=v2; g=apidiscovery.k8s.io"
	for accept, want := range map[string]struct {
		form  string
		usual bool
	}{
		"":                           {json, true},
		"application/json, */*":      {json, true},
		"application/yaml;q=0.1,*/*": {json, true},
		clientGoAccept:               {clientGoAccept, true},
		reordered + ", */*":          {clientdiscovery.AcceptV2 + "," + json, true},
		reordered:                    {clientdiscovery.AcceptV2, false},
		"text/html, */*":             {},
		reordered + ";made=up":       {},
	} {
		key, ok := keyFor("/apis", accept)
		if ok != (want.form != "") || ok && (key.Accept != want.form || key.IsUsual() != want.usual) {
			t.Errorf("%q: got %t, %q, usual=%t", accept, ok, key.Accept, key.IsUsual())
		}
	}
}

func FuzzCanonicalAccept(f *testing.F) {
	f.Add(clientGoAccept)
	f.Add("application/yaml;q=0.5, */*;q=0.1")
	f.Fuzz(func(t *testing.T, header string) {
		form, ok := canonicalAccept(header)
		if !ok {
			return
		}
		if strings.Count(form, ",") > maxClauses || strings.Trim(form, "abcdefghijklmnopqrstuvwxyz0123456789APIGDL/.;=,") != "" {
			t.Errorf("%q became %q", header, form)
		}
	})
}
