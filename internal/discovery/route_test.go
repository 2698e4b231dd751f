package discovery

import (
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	clientdiscovery "k8s.io/client-go/discovery"
)

const clientGoAccept = clientdiscovery.AcceptV2NoPeer + "," + clientdiscovery.AcceptV2 + "," + clientdiscovery.AcceptV1

func keyFor(target, accept string) (documentKey, bool) {
	r := httptest.NewRequest(http.MethodGet, target, nil)
	r.Header.Set("Accept", accept)
	return keyOf(r)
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
		if ok != (want.form != "") || ok && (key.accept != want.form || key.isUsual() != want.usual) {
			t.Errorf("%q: got %t, %q, usual=%t", accept, ok, key.accept, key.isUsual())
		}
	}
}

func TestOnlyPlainListsCount(t *testing.T) {
	for query, want := range map[string]int64{
		"": math.MaxInt64, "limit=500&resourceVersion=0": 500, "timeout=32s": math.MaxInt64,
		"timeout=1s": 0, "limit=x": 0, "resourceVersion=999999": 0, "continue=abc": 0, "fieldSelector=a": 0, "watch=true": 0,
	} {
		values, _ := url.ParseQuery(query)
		if limit, plain := plainLimit(values); limit != want || plain != (want != 0) {
			t.Errorf("%q: got %d, %t", query, limit, plain)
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
