package survey

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
)

// Agent says which kinds Argo CD lists in a cluster. The zero value is its default: all, in all namespaces.
type Agent struct {
	Scope
	// These are resource.inclusions, resource.exclusions and resource.respectRBAC in argocd-cm.
	Inclusions, Exclusions []diagnose.ResourceFilter
	RespectRBAC            bool
}

// Scope is what one cluster's Secret says.
type Scope struct {
	// Server is the cluster's address, which the filters may name.
	Server string
	// Namespaces limits Argo CD to these. It then lists cluster-scoped kinds only with ClusterResources.
	Namespaces       []string
	ClusterResources bool
}

// ScopeOf reads a cluster's Secret.
func ScopeOf(secret *corev1.Secret) Scope {
	parsed, _ := argocd.Parse(secret) // A bad config does not spoil these fields.
	return Scope{Server: parsed.Server, Namespaces: parsed.Namespaces, ClusterResources: string(secret.Data["clusterResources"]) == "true"}
}

// AgentOf reads the data of argocd-cm.
func AgentOf(settings map[string]string) (Agent, error) {
	agent := Agent{RespectRBAC: settings["resource.respectRBAC"] != ""}
	for key, filters := range map[string]*[]diagnose.ResourceFilter{"resource.inclusions": &agent.Inclusions, "resource.exclusions": &agent.Exclusions} {
		if err := yaml.Unmarshal([]byte(settings[key]), filters); err != nil {
			return Agent{}, fmt.Errorf("cannot read %s in argocd-cm: %w", key, err)
		}
	}
	return agent, nil
}

// alwaysExcluded are the kinds that Argo CD never lists.
func alwaysExcluded() []diagnose.ResourceFilter {
	return []diagnose.ResourceFilter{
		{APIGroups: []string{"events.k8s.io", "metrics.k8s.io"}},
		{APIGroups: []string{""}, Kinds: []string{"Event"}},
		{APIGroups: []string{"coordination.k8s.io"}, Kinds: []string{"Lease"}},
	}
}

// namespacesOf returns where the agent lists a kind. The empty name stands for all namespaces.
func (a Agent) namespacesOf(k kind) []string {
	inCluster := func(f diagnose.ResourceFilter) bool { return matchesAny(f.Clusters, a.Server) }
	matches := func(f diagnose.ResourceFilter) bool {
		return inCluster(f) && matchesAny(f.APIGroups, k.resource.Group) &&
			(len(f.Kinds) == 0 || slices.Contains(f.Kinds, "*") || slices.Contains(f.Kinds, k.name)) // A kind is no glob.
	}
	switch {
	case slices.ContainsFunc(slices.Concat(alwaysExcluded(), a.Exclusions), matches),
		slices.ContainsFunc(a.Inclusions, inCluster) && !slices.ContainsFunc(a.Inclusions, matches):
		return nil
	case len(a.Namespaces) == 0, !k.namespaced && a.ClusterResources:
		return []string{""}
	case k.namespaced:
		return a.Namespaces
	}
	return nil
}

// Watches returns how many watches the agent holds, given a cluster's preferred resources.
func (a Agent) Watches(served []*metav1.APIResourceList) (count int) {
	for _, list := range served {
		gv, _ := schema.ParseGroupVersion(list.GroupVersion) // The client has parsed it before.
		for _, r := range list.APIResources {
			if slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "watch") {
				count += len(a.namespacesOf(kind{resource: gv.WithResource(r.Name), name: r.Kind, namespaced: r.Namespaced}))
			}
		}
	}
	return count
}

func matchesAny(globs []string, name string) bool {
	// In Argo CD's globs, a star matches slashes too.
	hideSlashes := strings.NewReplacer("/", "\x00").Replace
	return len(globs) == 0 || slices.ContainsFunc(globs, func(glob string) bool {
		matched, _ := path.Match(hideSlashes(glob), hideSlashes(name)) // A malformed one matches nothing.
		return matched
	})
}
