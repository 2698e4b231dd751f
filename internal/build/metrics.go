package build

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

type metrics struct {
	builds   *prometheus.HistogramVec
	repairs  *prometheus.CounterVec
	assembly prometheus.Histogram
	saved    prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	buckets := prometheus.ExponentialBuckets(0.002, 3, 9)
	with := promauto.With(registerer)
	m := &metrics{
		builds: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "breakwater_fragment_build_seconds", Help: "Time to build, validate and encode one source's schema.", Buckets: buckets,
		}, []string{"origin"}),
		repairs: with.NewCounterVec(prometheus.CounterOpts{
			Name: "breakwater_schema_repairs_total", Help: "Builds of a schema that had to be repaired, or was refused.",
		}, []string{"result"}),
		saved: with.NewCounter(prometheus.CounterOpts{
			Name: "breakwater_schema_bytes_saved_total", Help: "Bytes of OpenAPI v2, uncompressed, that clients were spared by the lean form.",
		}),
		assembly: with.NewHistogram(prometheus.HistogramOpts{
			Name: "breakwater_document_assembly_seconds", Help: "Time to join the fragments into a new OpenAPI v2 document.", Buckets: buckets,
		}),
	}
	for _, origin := range []source.Origin{source.BuiltIn, source.CRD, source.Aggregated} {
		m.builds.WithLabelValues(string(origin))
	}
	m.repairs.WithLabelValues("repaired")
	m.repairs.WithLabelValues("refused")
	return m
}

// timeBuild runs and counts one build.
func (m *metrics) timeBuild(origin source.Origin, build func() (*openapi.Fragment, error)) (*openapi.Fragment, error) {
	defer observeSince(m.builds.WithLabelValues(string(origin)), time.Now())
	fragment, err := Guard(build)
	if err != nil {
		m.repairs.WithLabelValues("refused").Inc()
	} else if len(fragment.Repairs()) > 0 {
		m.repairs.WithLabelValues("repaired").Inc()
	}
	return fragment, err
}

func observeSince(observer prometheus.Observer, start time.Time) {
	observer.Observe(time.Since(start).Seconds())
}
