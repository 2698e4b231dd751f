package harness

import (
	"bytes"
	"context"
	"net/http"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/client-go/rest"
)

// Metrics is one scrape, by metric name.
type Metrics map[string]*dto.MetricFamily

// Scrape reads and parses /metrics.
func Scrape(ctx context.Context, config *rest.Config) (Metrics, error) {
	reply, err := Get(ctx, config, "/metrics")
	if err != nil {
		return nil, err
	}
	if err := reply.Expect(http.StatusOK); err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(reply.Body))
}

// Sum adds up the series of a metric that have all the labels, each given as "name=value". A
// histogram counts its observations, and a missing metric is 0.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for _, series := range m[name].GetMetric() {
		var has []string
		for _, label := range series.GetLabel() {
			has = append(has, label.GetName()+"="+label.GetValue())
		}
		if !slices.ContainsFunc(labels, func(label string) bool { return !slices.Contains(has, label) }) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + series.GetUntyped().GetValue() +
				float64(series.GetHistogram().GetSampleCount())
		}
	}
	return sum
}
