package discovery

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/source"
)

func TestSteeringAroundDeadWebhooks(t *testing.T) {
	for name, c := range map[string]struct {
		// stored gives each kind's stored versions. Every kind is served at v2 and v1, and failed at failedAt.
		stored            map[string][]string
		failedAt          string
		preferred, denied string
	}{
		"the stored version goes first":    {stored: map[string][]string{"as": {"v1"}}, failedAt: "v2", preferred: "v1"},
		"it is first already":              {stored: map[string][]string{"as": {"v2"}}, failedAt: "v1"},
		"two stored versions":              {stored: map[string][]string{"as": {"v1", "v2"}}, failedAt: "v2", denied: "as.v1 as.v2"},
		"the stored version failed too":    {stored: map[string][]string{"as": {"v1"}}, failedAt: "v1", denied: "as.v1 as.v2"},
		"the stored version is not served": {stored: map[string][]string{"as": {"v0"}}, failedAt: "v2", denied: "as.v1 as.v2"},
		"the majority decides the order":   {stored: map[string][]string{"as": {"v1"}, "bs": {"v1"}, "cs": {"v2"}}, preferred: "v1", denied: "cs.v1"},
	} {
		view := &View{document: &Document{}, Versions: map[schema.GroupVersion]Version{}, order: map[string][]string{"g": {"v2", "v1"}}}
		for _, version := range view.order["g"] {
			view.Versions[schema.GroupVersion{Group: "g", Version: version}] = Version{Kinds: map[string]string{"as": "A", "bs": "B", "cs": "C"}}
		}
		var failures []Failure
		for plural, stored := range c.stored {
			at := c.failedAt
			if at == "" {
				at = map[string]string{"v1": "v2", "v2": "v1"}[stored[0]]
			}
			f := Failure{Resource: schema.GroupVersionResource{Group: "g", Version: at, Resource: plural}, Cause: source.ConversionWebhook}
			if len(stored) == 1 {
				f.StoredVersion = stored[0]
			}
			failures = append(failures, f)
		}
		a := Advise(view, Trouble{Failures: failures})

		var denied []string
		for resource := range maps.Keys(a.withheld) {
			denied = append(denied, resource.Resource+"."+resource.Version)
		}
		slices.Sort(denied)
		if got := strings.Join(denied, " "); a.preferred["g"] != c.preferred || got != c.denied {
			t.Errorf("%s: %q is preferred and %q withheld", name, a.preferred["g"], got)
		}
		if changed := c.preferred+c.denied != ""; changed != (len(a.Notes) > 0) {
			t.Errorf("%s: the notes are %v", name, a.Notes)
		}
	}
}
