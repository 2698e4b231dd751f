package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/printable"
)

const (
	// maxClusters bounds the entries, the series and the folders of snapshots. It is ten times a large fleet.
	maxClusters = 5000
	maxName     = 253
	maxText     = 500
)

// plan is what the fleet makes of its sources. Each usable source is a cluster of its own, even if another names
// the same server: Argo CD can let a project's members add Secrets, and those must have no say in another's route,
// documents or own reads.
type plan struct {
	remote []*spec
	// local are the sources that name the cluster of --kubeconfig, which serves them.
	local []*spec
	// unusable each have a problem. Like those in remote, each has a name that no other cluster has.
	unusable []*spec
	// unserved are the unusable and the ignored sources. Their clients may still come.
	unserved  []*spec
	conflicts []diagnose.UnusableCluster
}

func newPlan(specs []spec, localTargets []string) plan {
	specs = slices.SortedFunc(slices.Values(specs), func(a, b spec) int {
		return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.source.Name, b.source.Name), cmp.Compare(a.name, b.name))
	})
	var p plan
	names := uniqueNames{argocd.InClusterName: true}
	byTarget := map[string][]*spec{}
	for _, s := range specs {
		switch {
		case s.ignored:
			p.unserved = append(p.unserved, &s)
		case len(p.remote)+len(p.unusable) > maxClusters:
		case len(p.remote)+len(p.unusable) == maxClusters:
			s.problem = fmt.Sprintf("Breakwater follows at most %d clusters, and leaves out this one and all newer ones: split the fleet with --cluster-selector", maxClusters)
			fallthrough
		case s.problem != "":
			s.name = names.take(s.name, s.source)
			p.unusable, p.unserved = append(p.unusable, &s), append(p.unserved, &s)
		case slices.Contains(localTargets, s.address.target) && s.address.prefix == "" && s.credentials.certificate == "":
			p.local = append(p.local, &s)
		default:
			s.name = names.take(s.name, s.source)
			p.remote, byTarget[s.address.target] = append(p.remote, &s), append(byTarget[s.address.target], &s)
		}
	}
	for _, target := range slices.Sorted(maps.Keys(byTarget)) {
		if conflict, found := findConflict(byTarget[target]); found {
			conflict.Name = names.take(target, conflict.Source)
			p.conflicts = append(p.conflicts, conflict)
		}
		poolAuthorities(byTarget[target])
	}
	return p
}

// findConflict describes the first two sources of one host and port that disagree. They come oldest first.
func findConflict(neighbours []*spec) (conflict diagnose.UnusableCluster, found bool) {
	for i, newer := range neighbours {
		for _, older := range neighbours[:i] {
			difference := older.differenceFrom(newer)
			if older.address.hasInAPI(newer.address) || newer.address.hasInAPI(older.address) {
				difference = "server, where one lies inside the other's API"
			} else if !older.address.holds(newer.address.prefix) && !newer.address.holds(older.address.prefix) {
				continue
			}
			if difference != "" {
				problem := fmt.Sprintf("%s and %s both lead to %s, and differ in their %s", older.source, newer.source, older.server, difference)
				return diagnose.UnusableCluster{Source: newer.source, Rival: older.source, Problem: printable.Short(problem, maxText)}, true
			}
		}
	}
	return conflict, false
}

// poolAuthorities lets sources with the same credentials trust each other's CAs. Their requests cannot be told apart,
// and whoever writes one can already act as the other.
func poolAuthorities(neighbours []*spec) {
	type holder struct {
		address address
		proof   proof
	}
	first := map[holder]*spec{}
	for _, s := range neighbours {
		if oldest := first[holder{s.address, s.proof}]; oldest == nil {
			first[holder{s.address, s.proof}] = s
		} else if s.proof != (proof{}) && oldest.differenceFrom(s) == "CA" {
			oldest.route.ca += "\n" + s.route.ca
			oldest.route.systemRoots = oldest.route.systemRoots || s.route.systemRoots
			s.route = oldest.route
		}
	}
}

type uniqueNames map[string]bool

// take returns a name that suits a label and a log line.
func (taken uniqueNames) take(name string, source diagnose.Object) string {
	name = printable.Short(name, maxName)
	for taken[name] {
		name += " (" + printable.Short(source.Name, maxName) + ")"
	}
	taken[name] = true
	return name
}
