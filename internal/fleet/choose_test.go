package fleet

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestARequestTravelsByItsOwnSourcesRoute(t *testing.T) {
	const server, refused = "https://a.test", ""
	type change func(*spec)
	var (
		proxied   change = func(s *spec) { s.route = route{proxy: "http://tenant.test", insecure: true} }
		oldCA     change = func(s *spec) { s.authorities[0] = 1 }
		plugin    change = func(s *spec) { s.proof = proof{} }
		named     change = func(s *spec) { s.proof, s.named = proof{}, true }
		unrouted  change = func(s *spec) { s.reachesUs = false }
		gone      change = func(s *spec) { s.gone = time.Now() }
		malformed change = func(s *spec) { s.proof, s.problem = proof{}, "not JSON" }
		ignored   change = func(s *spec) { s.ignored = true }
		inAPI     change = func(s *spec) { s.address.prefix = "/api" }
	)
	for name, test := range map[string]struct {
		own, other  []change
		token, user string
		want        string
	}{
		"by its token":                       {other: []change{proxied}, token: "own", want: "own"},
		"the other's token":                  {other: []change{proxied}, token: "other", want: "other"},
		"its Secret is gone":                 {own: []change{gone}, other: []change{proxied, plugin}, token: "own", want: refused},
		"its Secret is left out":             {own: []change{ignored}, other: []change{proxied, plugin}, token: "own", want: refused},
		"its Secret is malformed":            {own: []change{malformed}, other: []change{proxied, plugin}, token: "own", want: refused},
		"its token is newer than its Secret": {other: []change{proxied, plugin}, token: "new", want: refused},
		"a path inside the API":              {other: []change{inAPI}, token: "own", want: "own"},
		"plugin, a path inside the API":      {own: []change{plugin}, other: []change{plugin, inAPI}, token: "new", want: "own"},
		"plugin, beside a token":             {own: []change{plugin}, other: []change{proxied}, token: "new", want: "own"},
		"plugin, beside a malformed Secret":  {own: []change{plugin}, other: []change{malformed}, token: "new", want: "own"},
		"plugin, beside a direct Secret":     {own: []change{plugin}, other: []change{plugin, proxied, unrouted}, token: "new", want: "own"},
		"plugin, with a proxy of its own":    {own: []change{plugin, proxied}, other: []change{unrouted}, token: "new", want: "own"},
		"plugins that disagree":              {own: []change{plugin}, other: []change{plugin, oldCA}, token: "new", want: refused},
		"plugin, gone":                       {own: []change{plugin, gone}, other: []change{plugin, proxied}, token: "new", want: refused},
		"by its name":                        {own: []change{named}, other: []change{plugin, proxied}, token: "new", user: "own", want: "own"},
		"a name that is not known yet":       {own: []change{plugin}, other: []change{plugin}, token: "new", user: "third", want: refused},
		"a stranger, and a Secret's proxy":   {own: []change{proxied}, other: []change{proxied}, token: "new", want: refused},
	} {
		own, other := specOf(t, "own", server, 1), specOf(t, "other", server, 2)
		for s, changes := range map[*spec][]change{&own: test.own, &other: test.other} {
			for _, apply := range changes {
				apply(s)
			}
		}
		r := httptest.NewRequest(http.MethodGet, "/api/v1/secrets", nil)
		r.Header.Set("Authorization", "Bearer "+test.token)
		// Which is older plays no part.
		for _, candidates := range [][]*spec{{&own, &other}, {&other, &own}} {
			got := refused
			if chosen, err := choose(r, test.user, candidates); err == nil {
				got = chosen.name
			}
			if got != test.want {
				t.Errorf("%s: it goes by %q, want %q", name, got, test.want)
			}
		}
	}
}

func TestOnlySourcesThatOverlapAndDisagreeConflict(t *testing.T) {
	for _, test := range []struct {
		server, proxy string
		want          int
	}{
		{"https://a.test/k8s/c-1", "", 0}, {"https://a.test/k8s/c-2", "http://proxy.test", 0}, {"https://a.test/k8s/c-1/clusters/x", "", 0},
		{"https://a.test/k8s/c-1", "http://proxy.test", 1}, {"https://a.test", "http://proxy.test", 1}, {"https://a.test/k8s/c-1/openapi", "", 1},
	} {
		newer := specOf(t, "newer", test.server, 2)
		newer.route.proxy = test.proxy
		if p := newPlan([]spec{specOf(t, "older", "https://a.test/k8s/c-1", 1), newer}, nil); len(p.conflicts) != test.want || len(p.remote) != 2 {
			t.Errorf("%+v: the conflicts are %+v", test, p.conflicts)
		}
	}
}
