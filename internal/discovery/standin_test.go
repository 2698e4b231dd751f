package discovery

import (
	"io"
	"strings"
	"testing"
)

func TestWhatTheCatalogStandsInFor(t *testing.T) {
	const json, olderAggregated = "application/json", "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList"
	core := document(t, "/api", aggregatedType, aggregated("", resources("secrets", "Secret")))
	catalog := catalogOf(t, new(Catalog), aggregated("g", resources("reports", "Report")), core)
	dead := catalogOf(t, catalog, aggregated("g", `"freshness":"Stale"`), core)
	for _, c := range []struct {
		catalog      *Catalog
		path, accept string
		// want is part of the document, or empty if the catalog cannot stand in.
		want string
	}{
		{catalog, "/apis", aggregatedType + "," + json, `"resource":"reports"`},
		{catalog, "/api", aggregatedType + "," + json, `"resource":"secrets"`},
		{catalog, "/apis", json, `"groups":[{"name":"g","versions":[{"groupVersion":"g/v1"`},
		{catalog, "/apis", olderAggregated + "," + json, `"kind":"APIGroupList"`},
		{catalog, "/apis/g", json, `"preferredVersion":{"groupVersion":"g/v1"`},
		{catalog, "/apis/g/v1", "application/yaml", "name: reports"},
		{catalog, "/api/v1", json, `"name":"secrets"`},
		{dead, "/apis/g", json, `"groupVersion":"g/v1"`},
		{dead, "/apis/g/v1", json, ""},
		{catalog, "/apis", olderAggregated, ""},
		{catalog, "/apis/other", json, ""},
		{catalog, "/apis/g/v2", json, ""},
		{catalog, "/api", json, ""},
		{catalog, "/version", json, ""},
		{nil, "/apis", json, ""},
	} {
		key, _ := keyFor(c.path, c.accept)
		if got := c.catalog.StandsInFor(key); got != (c.want != "") {
			t.Errorf("%s as %s: got %t", c.path, c.accept, got)
		} else if got {
			made, err := c.catalog.StandIn(key)
			if err != nil {
				t.Fatalf("%s as %s: %v", c.path, c.accept, err)
			}
			if body, _ := io.ReadAll(made.encoded.Reader()); !strings.Contains(string(body), c.want) {
				t.Errorf("%s as %s: %s lacks %s", c.path, c.accept, body, c.want)
			}
		}
	}
}

func catalogOf(t *testing.T, previous *Catalog, apis string, core *Document) *Catalog {
	t.Helper()
	catalog, err := previous.Next(document(t, "/apis", aggregatedType, apis), core)
	if err != nil {
		t.Fatal(err)
	}
	return catalog
}
