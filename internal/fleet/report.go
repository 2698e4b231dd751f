package fleet

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/internal/printable"
)

// Label names the cluster in metrics. Its value for the cluster of --kubeconfig is LocalName.
const (
	Label     = "cluster"
	LocalName = argocd.InClusterName
)

// Report describes each cluster, the local one first. Given names, it describes only those.
func (f *Fleet) Report(names ...string) fleetstatus.Report {
	wanted := func(name string) bool { return len(names) == 0 || slices.Contains(names, name) }
	rows := slices.DeleteFunc(f.rows(wanted), func(row fleetstatus.Cluster) bool { return !wanted(row.Name) })
	for i, row := range rows {
		if row.Local {
			row.Name = "" // As its upstream knows it.
		}
		if worst, found := f.config.Shared.Findings.Worst(row.Name); found {
			rows[i].WorstFinding = &fleetstatus.Finding{Rule: worst.Rule, Severity: string(worst.Severity), Summary: worst.Summary}
		}
	}
	return fleetstatus.Report{Fleet: f.config.Enabled(), Clusters: rows}
}

// describe gives only the state unless full is set, since the rest runs the cluster's rules.
func describe(upstream Upstream, full bool) fleetstatus.Cluster {
	if full {
		return upstream.Status()
	}
	state, _ := upstream.State()
	return fleetstatus.Cluster{State: state}
}

func (f *Fleet) rows(inFull func(name string) bool) []fleetstatus.Cluster {
	current := f.current.Load()
	local := describe(f.local, inFull(LocalName))
	local.Name, local.Server, local.Local = LocalName, f.config.Local.Account.Host, true
	local.Routed = slices.ContainsFunc(current.local, func(s *spec) bool { return s.routed })

	rows := []fleetstatus.Cluster{local}
	for _, m := range current.members {
		if view := m.view(); view.cluster != nil {
			rows = append(rows, view.row(inFull(view.cluster.name)))
		}
	}
	for _, s := range current.unusable {
		row := fleetstatus.Cluster{Name: s.name, Routed: s.routed, State: fleetstatus.Unusable, Problem: printable.Short(s.problem, maxText)}
		if s.server != nil {
			row.Server = s.server.String()
		}
		rows = append(rows, row)
	}
	slices.SortFunc(rows[1:], func(a, b fleetstatus.Cluster) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

func (v memberView) row(full bool) fleetstatus.Cluster {
	row := fleetstatus.Cluster{State: fleetstatus.Idle}
	if v.session != nil {
		if v.session.accepted.Err() != nil {
			row = describe(v.session.upstream, full)
		}
		if problem := v.session.reach.problem(); problem != "" {
			row.State, row.Problem = fleetstatus.Unreachable, problem
		}
	}
	row.Name, row.Server, row.Routed, row.LastRequest = v.cluster.name, v.cluster.server.String(), v.cluster.routed, v.lastRequest
	if v.cluster.distrust != "" {
		row.State, row.Problem = fleetstatus.Unusable, printable.Short(v.cluster.distrust, maxText)
	}
	return row
}

// Gather returns the state of every cluster, and the metrics of those in use. They name their cluster only if there may be several.
func (f *Fleet) Gather() ([]*dto.MetricFamily, error) {
	if !f.config.Enabled() {
		return f.local.Gather()
	}
	states := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "breakwater_cluster_state", Help: "1 for the state that a cluster of the fleet is in. routed says that its Secret leads to Breakwater.",
	}, []string{Label, "state", "routed"})
	for _, row := range f.rows(func(string) bool { return false }) {
		states.WithLabelValues(row.Name, string(row.State), strconv.FormatBool(row.Routed)).Set(1)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(states)

	all := prometheus.Gatherers{registry, labelled(f.local, LocalName, false)}
	for _, m := range f.current.Load().members {
		if view := m.view(); view.session != nil {
			all = append(all, labelled(view.session.upstream, view.cluster.name, true))
		}
	}
	return all.Gather()
}

// labelled adds a cluster's name to its series. condense leaves out those that hundreds of clusters cannot afford:
// a histogram's buckets, and gauges and histograms that are zero. Counters stay, or their first increase would be lost.
func labelled(metrics prometheus.Gatherer, cluster string, condense bool) prometheus.GathererFunc {
	label := &dto.LabelPair{Name: new(Label), Value: &cluster}
	return func() ([]*dto.MetricFamily, error) {
		families, err := metrics.Gather()
		for _, family := range families {
			family.Metric = slices.DeleteFunc(family.Metric, func(series *dto.Metric) bool {
				return condense && (series.Gauge != nil && series.Gauge.GetValue() == 0 || series.Histogram != nil && series.Histogram.GetSampleCount() == 0)
			})
			for _, series := range family.Metric {
				// A metric shares its slice of labels with every reading of it.
				series.Label = append(slices.Clip(series.Label), label)
				if condense && series.Histogram != nil {
					series.Histogram.Bucket = nil
				}
			}
		}
		return families, err
	}
}
