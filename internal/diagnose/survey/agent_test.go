package survey

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/diagnose"
)

func TestWhatTheAgentLists(t *testing.T) {
	pods := kind{schema.GroupVersionResource{Version: "v1", Resource: "pods"}, "Pod", true}
	events := kind{schema.GroupVersionResource{Version: "v1", Resource: "events"}, "Event", true}
	things := kind{schema.GroupVersionResource{Group: "a.example.com", Version: "v1", Resource: "things"}, "Thing", false}
	const server = "https://rancher.example.com/k8s/c-1"
	for name, c := range map[string]struct {
		agent Agent
		want  string
	}{
		"default":            {Agent{}, `[""] [] [""]`},
		"some namespaces":    {Agent{Scope: Scope{Namespaces: []string{"a"}}}, `["a"] [] []`},
		"with cluster kinds": {Agent{Scope: Scope{Namespaces: []string{"a"}, ClusterResources: true}}, `["a"] [] [""]`},
		"excluded":           {Agent{Exclusions: []diagnose.ResourceFilter{{APIGroups: []string{"*.example.com"}, Clusters: []string{"*"}}}}, `[""] [] []`},
		"excluded elsewhere": {Agent{Exclusions: []diagnose.ResourceFilter{{Clusters: []string{"https://other"}}}}, `[""] [] [""]`},
		"included":           {Agent{Inclusions: []diagnose.ResourceFilter{{Kinds: []string{"Thing"}}}}, `[] [] [""]`},
		"included elsewhere": {Agent{Inclusions: []diagnose.ResourceFilter{{Kinds: []string{"Thing"}, Clusters: []string{"https://other"}}}}, `[""] [] [""]`},
	} {
		c.agent.Server = server
		if got := fmt.Sprintf("%q %q %q", c.agent.namespacesOf(pods), c.agent.namespacesOf(events), c.agent.namespacesOf(things)); got != c.want {
			t.Errorf("%s: want %s, got %s", name, c.want, got)
		}
	}
}
