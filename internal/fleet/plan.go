package fleet

import (
	"cmp"
	"fmt"
	"slices"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/printable"
)

const (
	// maxClusters bounds the entries, the series and the folders of snapshots. It is ten times a large fleet.
	maxClusters = 5000
	maxName     = 253
	maxText     = 500
)

// cluster is one API server, as all its sources describe it. It is never changed once planned.
type cluster struct {
	// spec is that of the oldest source, with a name that no other cluster has.
	spec
	// credentials has an entry for each source. Argo CD keeps a Secret for each project that has the cluster.
	credentials []credentials
}

func (c *cluster) connectsAs(other *cluster) bool {
	return c.route == other.route && slices.Equal(c.credentials, other.credentials)
}

// plan is what to do with each source.
type plan struct {
	remote []*cluster
	// local are the sources that name the cluster of --kubeconfig, which serves them.
	local []spec
	// unusable each have a problem, and a name that no other cluster has.
	unusable []spec
}

// newPlan decides between sources that overlap. The older wins, since Argo CD can let a project's
// members add clusters, and a new Secret must not be able to draw another's tokens to its own proxy.
func newPlan(specs []spec, localTargets []string, localRoute route) plan {
	specs = slices.SortedFunc(slices.Values(specs), func(a, b spec) int {
		return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.source.Name, b.source.Name), cmp.Compare(a.name, b.name))
	})
	var p plan
	names := uniqueNames{argocd.InClusterName: true}
	byTarget := map[string][]*cluster{}
	for _, s := range specs {
		neighbours := byTarget[s.address.target]
		same := slices.IndexFunc(neighbours, func(c *cluster) bool { return c.address == s.address })
		onLocal := slices.Contains(localTargets, s.address.target)
		switch {
		case len(p.remote)+len(p.unusable) >= maxClusters:
			s.name, s.problem = names.take(s), fmt.Sprintf("Breakwater follows at most %d clusters, and leaves out this one and all newer ones: split the fleet with --cluster-selector", maxClusters)
			p.unusable = append(p.unusable, s)
			return p
		case s.problem != "":
			s.name = names.take(s)
			p.unusable = append(p.unusable, s)
		case onLocal && s.address.prefix == "" && s.credentials.certificate == "":
			p.local = append(p.local, s)
		case same >= 0:
			c := neighbours[same]
			c.credentials, c.routed = append(c.credentials, s.credentials), c.routed || s.routed
		default:
			s.name = names.take(s)
			if onLocal {
				s.route = localRoute
			} else if i := slices.IndexFunc(neighbours, func(c *cluster) bool { return nested(c.address, s.address) }); i >= 0 {
				s.route = neighbours[i].route
			}
			c := &cluster{spec: s, credentials: []credentials{s.credentials}}
			p.remote, byTarget[s.address.target] = append(p.remote, c), append(neighbours, c)
		}
	}
	return p
}

func nested(a, b address) bool { return a.holds(b.prefix) || b.holds(a.prefix) }

type uniqueNames map[string]bool

// take returns a name that suits a label and a log line.
func (taken uniqueNames) take(s spec) string {
	name := printable.Short(s.name, maxName)
	for taken[name] {
		name += " (" + printable.Short(s.source.Name, maxName) + ")"
	}
	taken[name] = true
	return name
}
