package argocd

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"
)

func TestARouteIsFoundInBase64AtEveryOffset(t *testing.T) {
	for host, addresses := range map[string]map[string]bool{
		"breakwater.breakwater.svc": {
			"http://breakwater.breakwater.svc:8080": true, "http://prod@breakwater.breakwater.svc.cluster.local:8080/": true, `http:\/\/breakwater.breakwater:8080`: true,
			"http://other-breakwater.breakwater.svc:8080": false, "http://breakwater.breakwater-2.svc:8080": false, "": false,
		},
		"10.0.0.1:8080": {"http://10.0.0.1:8080": true, "http://10.0.0.1:8080/": true, "http://10.0.0.1:8081": false, "http://110.0.0.1:8080": false},
	} {
		for address, want := range addresses {
			for _, padding := range []string{"", " ", "  "} {
				config := base64.StdEncoding.EncodeToString([]byte(padding + `{"proxyUrl":"` + address + `"}`))
				if got := slices.ContainsFunc(needlesFor(host), func(needle string) bool { return strings.Contains(config, needle) }); got != want {
					t.Errorf("%q after %d spaces counts as a route to %s: %v", address, len(padding), host, got)
				}
			}
		}
	}
}
