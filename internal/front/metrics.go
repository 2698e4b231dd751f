package front

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"breakwater.dev/breakwater/internal/reply"
)

// metrics takes no label value from a request, so no caller can add a series.
type metrics struct {
	documents, stale, requests *prometheus.CounterVec
	forwardFailures            prometheus.Counter
	latency                    map[string]prometheus.Observer
	open                       map[string]prometheus.Gauge
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	with := promauto.With(registerer)
	m := &metrics{
		documents: with.NewCounterVec(prometheus.CounterOpts{
			Name: "breakwater_document_requests_total", Help: "Requests for discovery and OpenAPI documents, by result.",
		}, []string{"document", "result"}),
		stale: with.NewCounterVec(prometheus.CounterOpts{
			Name: "breakwater_stale_replies_total", Help: "Documents served without the API server's confirmation.",
		}, []string{"document"}),
		requests: with.NewCounterVec(prometheus.CounterOpts{
			Name: "breakwater_forwarded_requests_total", Help: "Requests forwarded to the API server, by verb and status.",
		}, []string{"verb", "code"}),
		forwardFailures: with.NewCounter(prometheus.CounterOpts{
			Name: "breakwater_forward_errors_total", Help: "Forwarded requests to which the API server gave no answer.",
		}),
		latency: map[string]prometheus.Observer{},
		open:    map[string]prometheus.Gauge{},
	}
	latency := with.NewHistogramVec(prometheus.HistogramOpts{
		Name: "breakwater_forwarded_request_duration_seconds", Help: "Time from a forwarded request to the start of its reply.",
		Buckets: prometheus.ExponentialBuckets(0.001, 3, 11),
	}, []string{"verb"})
	open := with.NewGaugeVec(prometheus.GaugeOpts{
		Name: "breakwater_forwarded_requests_in_flight", Help: "Forwarded requests that have not ended, watches and streams included.",
	}, []string{"verb"})
	for _, verb := range verbs() {
		m.latency[verb], m.open[verb] = latency.WithLabelValues(verb), open.WithLabelValues(verb)
		m.requests.WithLabelValues(verb, "200")
	}
	for _, kind := range []reply.Kind{reply.Discovery, reply.OpenAPIV2, reply.OpenAPIV3} {
		m.stale.WithLabelValues(string(kind))
		for _, result := range []string{resultCurrent, resultStale, resultForwarded, resultUnavailable} {
			m.documents.WithLabelValues(string(kind), result)
		}
	}
	return m
}

func (m *metrics) forwarded(e *exchange, status int) {
	code := "other" // A pod behind the proxy subresource can answer with any number.
	if http.StatusText(status) != "" {
		code = strconv.Itoa(status)
	}
	m.requests.WithLabelValues(e.verb, code).Inc()
	m.latency[e.verb].Observe(time.Since(e.started).Seconds())
}
