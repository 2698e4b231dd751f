package monitor

import (
	"cmp"
	"maps"
	"slices"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/report"
)

// Follows reports whether a monitor runs for a remote cluster.
func (f *Fleet) Follows(cluster string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.monitors[cluster] != nil
}

// SetExamined shows the report of a survey, until the next or until [Fleet.KeepExamined] drops it.
func (f *Fleet) SetExamined(cluster string, latest diagnose.Report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.examined == nil {
		f.examined = map[string]*outcome{}
	}
	f.examined[cluster] = succeed(cluster, f.examined[cluster], latest)
}

// KeepExamined drops the surveys of all other clusters.
func (f *Fleet) KeepExamined(keep func(cluster string) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for cluster, previous := range f.examined {
		if !keep(cluster) {
			succeed(cluster, previous, diagnose.Report{})
			delete(f.examined, cluster)
		}
	}
}

// Reports returns the report on each cluster that has one, as doctor gives them.
func (f *Fleet) Reports() (clusters []report.Cluster) {
	outcomes := f.outcomes((*Monitor).recent)
	for _, name := range slices.Sorted(maps.Keys(outcomes)) {
		cluster := report.Cluster{Name: cmp.Or(name, argocd.InClusterName), Report: outcomes[name].report}
		// Only a cluster in which no rule could run has a single check.
		if cluster.Examined = len(cluster.Checks) > 1; len(cluster.Checks) == 1 && len(cluster.Checks[0].Gaps) > 0 {
			cluster.Reason = cluster.Checks[0].Gaps[0]
		}
		clusters = append(clusters, cluster)
	}
	return clusters
}
