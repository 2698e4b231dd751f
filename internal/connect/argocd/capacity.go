package argocd

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/survey"
	"breakwater.dev/breakwater/internal/fleetstatus"
)

// usualWatches stands in for a cluster whose kinds cannot be read, as with a credential plugin.
const usualWatches = 100

// countWatches returns how many watches Argo CD holds in a cluster.
func countWatches(ctx context.Context, config *rest.Config, cluster argocd.Cluster, agent survey.Agent) int {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return usualWatches
	}
	served, _ := client.ServerPreferredResourcesWithContext(ctx) // Argo CD too goes on without a group that fails.
	agent.Server, agent.Namespaces, agent.ClusterResources = cluster.Server, cluster.Namespaces, cluster.ClusterResources
	return cmp.Or(agent.Watches(served), usualWatches)
}

// readFilters returns which kinds Argo CD watches. If it cannot tell, that is all of them.
func (a *ArgoCD) readFilters(ctx context.Context) (agent survey.Agent) {
	if settings, err := a.Client.CoreV1().ConfigMaps(a.Namespace).Get(ctx, argocd.SettingsName, metav1.GetOptions{}); err == nil {
		agent, _ = survey.AgentOf(settings.Data)
	}
	return agent
}

// load is what Argo CD asks of one Breakwater.
type load struct{ clusters, watches int }

// checkCapacity fails if the checked clusters would overload a replica.
func (c *connection) checkCapacity(ctx context.Context) error {
	routes, err := c.routesOf(c.front.Breakwater, c.workloads)
	if err != nil {
		return err
	}
	var added, present load
	for _, cluster := range c.all {
		var watches int
		at := slices.IndexFunc(c.plan.Outcomes, func(o *connect.Outcome) bool { return o.Server == cluster.Server && o.Failed == nil })
		if at >= 0 {
			watches = c.seen[c.plan.Outcomes[at]].watches
		}
		if proxy := routes.of(ctx, cluster).proxy; proxy != nil && c.front.IsAt(proxy.String()) {
			present = load{present.clusters + 1, present.watches + watches}
		} else if at >= 0 {
			added = load{added.clusters + 1, added.watches + watches}
		}
	}
	if added.clusters == 0 {
		return nil
	}
	// If no replica can be asked, the user at least learns what is needed.
	said := c.ask(ctx, c.front.ProxyURL, nil)
	return judgeCapacity(said.capacities, present, added, c.Progress)
}

// judgeCapacity asks that each replica carry everything, as it must while another restarts.
func judgeCapacity(replicas []fleetstatus.Capacity, present, added load, progress io.Writer) error {
	// The replicas' count includes the connected clusters that were not checked.
	var open int
	for _, replica := range replicas {
		open += replica.Watches + replica.Waiting
	}
	clusters, watches := present.clusters+added.clusters, max(present.watches, open)+added.watches
	limit := fleetstatus.MemoryLimitFor(clusters, watches)
	need := fmt.Sprintf("Argo CD will hold about %d watches in %s, for which a replica needs a memory limit of %dGi", watches, diagnose.Counted(clusters, "cluster"), limit)
	if slices.ContainsFunc(replicas, func(replica fleetstatus.Capacity) bool { return !replica.Carries(clusters, watches) }) {
		return fmt.Errorf("nothing was changed, since Breakwater would be overloaded. %s: upgrade its chart with --set resources.limits.memory=%dGi, or connect fewer clusters", need, limit)
	}
	fmt.Fprintln(progress, need+".")
	return nil
}
