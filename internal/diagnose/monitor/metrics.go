package monitor

import (
	"github.com/prometheus/client_golang/prometheus"

	"breakwater.dev/breakwater/internal/diagnose"
)

type metrics struct{ findings, unchecked *prometheus.Desc }

func newMetrics() metrics {
	return metrics{
		findings: prometheus.NewDesc("breakwater_findings",
			"Faults that are present now, by rule and severity.", []string{"rule", "severity"}, nil),
		unchecked: prometheus.NewDesc("breakwater_rule_unchecked",
			"1 if a rule could not read or decide all that it looks at, so that no finding does not mean no fault.", []string{"rule"}, nil),
	}
}

// Describe implements prometheus.Collector.
func (m *Monitor) Describe(descs chan<- *prometheus.Desc) {
	descs <- m.findings
	descs <- m.unchecked
}

// Collect implements prometheus.Collector. Every rule that applies has its
// series from the start, so that a graph shows zero and not a hole.
func (m *Monitor) Collect(out chan<- prometheus.Metric) {
	latest := m.latest.Load()
	if latest == nil {
		return
	}
	for _, check := range latest.report.Checks {
		if check.Status == diagnose.Skipped {
			continue
		}
		counts := map[diagnose.Severity]float64{}
		for _, finding := range latest.report.Findings {
			if finding.Rule == check.Rule {
				counts[finding.Severity]++
			}
		}
		for _, severity := range diagnose.Severities() {
			out <- prometheus.MustNewConstMetric(m.findings, prometheus.GaugeValue, counts[severity], check.Rule, string(severity))
		}
		out <- prometheus.MustNewConstMetric(m.unchecked, prometheus.GaugeValue, float64(min(len(check.Gaps), 1)), check.Rule)
	}
}
