package monitor

import (
	"cmp"
	"maps"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"breakwater.dev/breakwater/internal/diagnose"
)

// Prometheus drops a label that is empty, as cluster is outside a fleet.
var (
	findingsDesc = prometheus.NewDesc("breakwater_findings",
		"Faults that are present now, by rule and severity.", []string{"cluster", "rule", "severity"}, nil)
	uncheckedDesc = prometheus.NewDesc("breakwater_rule_unchecked",
		"1 if a rule could not read or decide all that it looks at, so that no finding does not mean no fault.", []string{"cluster", "rule"}, nil)
	examinedDesc = prometheus.NewDesc("breakwater_examined_timestamp_seconds",
		"When --examine-interval last looked at a cluster that is not connected.", []string{"cluster"}, nil)
)

// Describe implements prometheus.Collector.
func (f *Fleet) Describe(descs chan<- *prometheus.Desc) {
	descs <- findingsDesc
	descs <- uncheckedDesc
	descs <- examinedDesc
}

// Collect implements prometheus.Collector. In Breakwater's own cluster every rule that applies
// has its series from the start, so that a graph shows zero and not a hole. A remote
// cluster has only those that are not zero, or 500 healthy ones would have 36,000.
func (f *Fleet) Collect(out chan<- prometheus.Metric) {
	f.mu.Lock()
	examined := maps.Clone(f.examined)
	f.mu.Unlock()
	for cluster, latest := range examined {
		out <- prometheus.MustNewConstMetric(examinedDesc, prometheus.GaugeValue, float64(latest.at.Unix()), strings.ToValidUTF8(cluster, "?"))
	}
	outcomes := f.outcomes(func(m *Monitor) *outcome { return m.latest.Load() })
	for cluster, latest := range outcomes {
		// Two series with the same labels would fail the whole scrape.
		if cluster == "" && f.OwnName != "" && outcomes[f.OwnName] != nil {
			continue
		}
		gauge := func(desc *prometheus.Desc, value int, labels ...string) {
			if value > 0 || cluster == "" {
				name := strings.ToValidUTF8(cmp.Or(cluster, f.OwnName), "?")
				out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), append([]string{name}, labels...)...)
			}
		}
		for _, check := range latest.report.Checks {
			if check.Status == diagnose.Skipped {
				continue
			}
			counts := map[diagnose.Severity]int{}
			for _, finding := range latest.report.Findings {
				if finding.Rule == check.Rule {
					counts[finding.Severity]++
				}
			}
			for _, severity := range diagnose.Severities() {
				gauge(findingsDesc, counts[severity], check.Rule, string(severity))
			}
			gauge(uncheckedDesc, min(len(check.Gaps), 1), check.Rule)
		}
	}
}
