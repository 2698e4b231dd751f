package discovery

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestAdviceOnFailedLists(t *testing.T) {
	at := func(version string) schema.GroupVersionResource {
		return schema.GroupVersionResource{Group: "g", Version: version, Resource: "as"}
	}
	for name, c := range map[string]struct {
		failures  []Failure
		preferred string
		withheld  bool
		notes     int
	}{
		"the stored version goes first": {failures: []Failure{{Resource: at("v2"), StoredVersion: "v1"}}, preferred: "v1", notes: 1},
		"no version is safe":            {failures: []Failure{{Resource: at("v2")}}, withheld: true, notes: 1},
		"the stored version failed too": {failures: []Failure{{Resource: at("v2"), StoredVersion: "v1"}, {Resource: at("v1")}}, preferred: "v1", withheld: true, notes: 2},
		"two namespaces fail alike":     {failures: []Failure{{Resource: at("v2")}, {Resource: at("v2")}}, withheld: true, notes: 1},
		"the version is gone":           {failures: []Failure{{Resource: at("v3")}}},
	} {
		catalog := &Catalog{document: &Document{}, Versions: map[schema.GroupVersion]Version{}, order: map[string][]string{"g": {"v2", "v1"}}}
		for _, version := range catalog.order["g"] {
			catalog.Versions[at(version).GroupVersion()] = Version{Kinds: map[string]string{"as": "A"}}
		}
		a := Advise(catalog, Trouble{Failures: c.failures})
		if a.preferred["g"] != c.preferred || a.withheld[at("v1").GroupResource()] != c.withheld || len(a.Notes) != c.notes {
			t.Errorf("%s: got %+v", name, a)
		}
		// A client that reads each version's own document must find the kind withheld in all of them.
		if other := (Key{level: versionLevel, gv: at("v1").GroupVersion()}); len(a.NotesFor(other)) != c.notes {
			t.Errorf("%s: the notes for another version are %v", name, a.NotesFor(other))
		}
	}
}
