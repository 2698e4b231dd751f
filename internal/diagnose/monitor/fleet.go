package monitor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/apiserver/v1alpha1"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/printable"
)

// Fleet shows the findings of all clusters of a process, be that one or hundreds. It is
// a prometheus.Collector and an apiserver.Source. The zero value is ready to use.
type Fleet struct {
	// OwnName is what findings and metrics call the cluster in Breakwater's own kubeconfig. It
	// is empty unless there are others. Set it before the Fleet is used.
	OwnName string

	mu sync.Mutex
	// These are by the name of the cluster, which is empty for Breakwater's own.
	monitors map[string]*Monitor
	unusable map[string]*outcome
	// examined holds the latest survey of each cluster that is not connected.
	examined map[string]*outcome
}

// Follow runs a cluster's monitor and shows its findings, until ctx ends.
func (f *Fleet) Follow(ctx context.Context, m *Monitor) {
	name := m.inputs.Cluster.Name
	f.mu.Lock()
	if f.monitors == nil {
		f.monitors = map[string]*Monitor{}
	}
	f.monitors[name] = m
	f.mu.Unlock()

	m.run(ctx)

	f.mu.Lock()
	defer f.mu.Unlock()
	// The cluster may have been started again already.
	if f.monitors[name] == m {
		delete(f.monitors, name)
	}
}

// SetUnusable replaces the list of clusters that cannot be served as they are described.
func (f *Fleet) SetUnusable(clusters []diagnose.UnusableCluster) {
	f.mu.Lock()
	defer f.mu.Unlock()
	before := f.unusable
	f.unusable = map[string]*outcome{}
	for _, cluster := range clusters {
		name := cmp.Or(cluster.Name, cluster.Source.Name)
		f.unusable[name] = succeed(name, before[name], diagnose.RunOnUnusable(cluster))
	}
	for name, previous := range before {
		if f.unusable[name] == nil {
			succeed(name, previous, diagnose.Report{})
		}
	}
}

// succeed returns the outcome that follows another, which may be nil, in a cluster with no monitor. It logs how they differ.
func succeed(cluster string, previous *outcome, next diagnose.Report) *outcome {
	previous, log := cmp.Or(previous, &outcome{}), klog.Background().WithValues("cluster", printable.Line(cluster))
	logChanges(log, previous.report, next)
	return &outcome{report: next, since: (&firstSeen{current: previous.since}).update(log, next), at: time.Now()}
}

// outcomes returns one outcome for each cluster that has any. of gets it from a monitor.
func (f *Fleet) outcomes(of func(*Monitor) *outcome) map[string]*outcome {
	f.mu.Lock()
	monitors, unusable, outcomes := maps.Clone(f.monitors), f.unusable, map[string]*outcome{}
	maps.Copy(outcomes, f.examined)
	f.mu.Unlock()
	for name, m := range monitors {
		if o := of(m); o != nil {
			outcomes[name] = o
		}
	}
	maps.Copy(outcomes, unusable) // That map is replaced, never changed.
	return outcomes
}

// Worst returns the most urgent finding of a cluster. Breakwater's own has the name "" as well as OwnName.
func (f *Fleet) Worst(cluster string) (diagnose.Finding, bool) {
	f.mu.Lock()
	o, m := f.unusable[cluster], f.monitors[cluster]
	if m == nil && cluster == f.OwnName {
		m = f.monitors[""]
	}
	if o == nil && m == nil {
		o = f.examined[cluster]
	}
	f.mu.Unlock()
	if o == nil && m != nil {
		o = m.recent()
	}
	if o == nil || len(o.report.Findings) == 0 {
		return diagnose.Finding{}, false
	}
	return o.report.Findings[0], true
}

// Findings returns the findings of all clusters, the most urgent first.
func (f *Fleet) Findings() ([]v1alpha1.Finding, error) {
	outcomes := f.outcomes((*Monitor).recent)
	if outcomes[""] == nil {
		return nil, errors.New("the rules have not run yet")
	}
	var all []v1alpha1.Finding
	for _, cluster := range slices.Sorted(maps.Keys(outcomes)) {
		for _, finding := range outcomes[cluster].apiFindings() {
			if cluster != "" {
				finding.Name = diagnose.NameInCluster(finding.Name, cluster)
			}
			if name := cmp.Or(cluster, f.OwnName); name != "" {
				finding.Cluster, finding.Labels[v1alpha1.LabelCluster] = printable.Line(name), diagnose.ClusterLabel(name)
			}
			all = append(all, finding)
		}
	}
	urgency := func(f v1alpha1.Finding) int {
		return slices.Index(diagnose.Severities(), diagnose.Severity(f.Severity))
	}
	slices.SortStableFunc(all, func(a, b v1alpha1.Finding) int { return urgency(a) - urgency(b) })
	return all, nil
}

// APISources returns the group/versions of Breakwater's own cluster.
func (f *Fleet) APISources() ([]v1alpha1.APISource, error) {
	f.mu.Lock()
	own := f.monitors[""]
	f.mu.Unlock()
	if own == nil {
		return nil, errors.New("the first documents are still being built")
	}
	return own.apiSources()
}
