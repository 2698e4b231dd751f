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

// Clusters describes each cluster, the local one first. Given names, it describes only those.
func (f *Fleet) Clusters(names ...string) []fleetstatus.Cluster {
	unwanted := func(row fleetstatus.Cluster) bool { return len(names) > 0 && !slices.Contains(names, row.Name) }
	return slices.DeleteFunc(f.rows(func(upstream Upstream, row *fleetstatus.Cluster) {
		if !unwanted(*row) {
			upstream.Describe(row)
		}
	}), unwanted)
}

// rows calls describe for each cluster that is being followed.
func (f *Fleet) rows(describe func(Upstream, *fleetstatus.Cluster)) []fleetstatus.Cluster {
	current := f.current.Load()
	local := fleetstatus.Cluster{Name: LocalName, Server: f.config.LocalAccount.Host, Local: true, State: f.config.Local.State()}
	local.Routed = slices.ContainsFunc(current.local, func(s spec) bool { return s.routed })
	describe(f.config.Local, &local)

	rows := []fleetstatus.Cluster{local}
	for _, m := range current.members {
		if view := m.view(); view.cluster != nil {
			rows = append(rows, view.row(describe))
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

func (v memberView) row(describe func(Upstream, *fleetstatus.Cluster)) fleetstatus.Cluster {
	row := fleetstatus.Cluster{Name: v.cluster.name, Server: v.cluster.server.String(), Routed: v.cluster.routed, State: fleetstatus.Idle, LastRequest: v.lastRequest}
	if v.session != nil {
		if v.session.accepted.Err() != nil {
			row.State = v.session.upstream.State()
			describe(v.session.upstream, &row)
		}
		if problem := v.session.reach.problem(); problem != "" {
			row.State, row.Problem = fleetstatus.Unreachable, problem
		}
	}
	if v.cluster.distrust != "" {
		row.State, row.Problem = fleetstatus.Unusable, printable.Short(v.cluster.distrust, maxText)
	}
	return row
}

// Gather returns the state of every cluster, and the metrics of each remote one that is in use.
func (f *Fleet) Gather() ([]*dto.MetricFamily, error) {
	states := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "breakwater_cluster_state", Help: "1 for the state that a cluster of the fleet is in. routed says that its Secret leads to Breakwater.",
	}, []string{Label, "state", "routed"})
	for _, row := range f.rows(func(Upstream, *fleetstatus.Cluster) {}) {
		states.WithLabelValues(row.Name, string(row.State), strconv.FormatBool(row.Routed)).Set(1)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(states)

	all := prometheus.Gatherers{registry}
	for _, m := range f.current.Load().members {
		if view := m.view(); view.session != nil {
			all = append(all, prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
				families, err := view.session.metrics.Gather()
				return condense(families, view.cluster.name), err
			}))
		}
	}
	return all.Gather()
}

// condense labels a remote cluster's series, and leaves out those that hundreds of clusters cannot afford:
// a histogram's buckets, and gauges and histograms that are zero. Counters stay, or their first increase would be lost.
func condense(families []*dto.MetricFamily, cluster string) []*dto.MetricFamily {
	label := &dto.LabelPair{Name: new(Label), Value: &cluster}
	for _, family := range families {
		family.Metric = slices.DeleteFunc(family.Metric, func(series *dto.Metric) bool {
			return series.Gauge != nil && series.Gauge.GetValue() == 0 || series.Histogram != nil && series.Histogram.GetSampleCount() == 0
		})
		for _, series := range family.Metric {
			// A metric shares its slice of labels with every reading of it.
			series.Label = append(slices.Clip(series.Label), label)
			if series.Histogram != nil {
				series.Histogram.Bucket = nil
			}
		}
	}
	return families
}
