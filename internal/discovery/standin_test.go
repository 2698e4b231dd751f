package discovery

import (
	"io"
	"strings"
	"testing"
)

func TestWhatTheViewStandsInFor(t *testing.T) {
	const json, olderAggregated = "application/json", "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList"
	core := document(t, "/api", aggregatedType, aggregated("", resources("secrets", "Secret")))
	view := viewOf(t, new(View), aggregated("g", resources("reports", "Report")), core)
	dead := viewOf(t, view, aggregated("g", `"freshness":"Stale"`), core)
	for _, c := range []struct {
		view         *View
		path, accept string
		// want is part of the document, or empty if the view cannot stand in.
		want string
	}{
		{view, "/apis", aggregatedType + "," + json, `"resource":"reports"`},
		{view, "/api", aggregatedType + "," + json, `"resource":"secrets"`},
		{view, "/apis", json, `"groups":[{"name":"g","versions":[{"groupVersion":"g/v1"`},
		{view, "/apis", olderAggregated + "," + json, `"kind":"APIGroupList"`},
		{view, "/apis/g", json, `"preferredVersion":{"groupVersion":"g/v1"`},
		{view, "/apis/g/v1", "application/yaml", "name: reports"},
		{view, "/api/v1", json, `"name":"secrets"`},
		{dead, "/apis/g", json, `"groupVersion":"g/v1"`},
		{dead, "/apis/g/v1", json, ""},
		{view, "/apis", olderAggregated, ""},
		{view, "/apis/other", json, ""},
		{view, "/apis/g/v2", json, ""},
		{view, "/api", json, ""},
		{view, "/version", json, ""},
		{nil, "/apis", json, ""},
	} {
		key, _ := keyFor(c.path, c.accept)
		if got := c.view.StandsInFor(key); got != (c.want != "") {
			t.Errorf("%s as %s: got %t", c.path, c.accept, got)
		} else if got {
			made, err := c.view.StandIn(key)
			if err != nil {
				t.Fatalf("%s as %s: %v", c.path, c.accept, err)
			}
			if body, _ := io.ReadAll(made.encoded.Reader()); !strings.Contains(string(body), c.want) {
				t.Errorf("%s as %s: %s lacks %s", c.path, c.accept, body, c.want)
			}
		}
	}
}

func viewOf(t *testing.T, previous *View, apis string, core *Document) *View {
	t.Helper()
	view, err := previous.Next(document(t, "/apis", aggregatedType, apis), core)
	if err != nil {
		t.Fatal(err)
	}
	return view
}
