package upstream

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/core"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

// logChanges logs each thing that Breakwater starts or stops doing to a source, and each outage.
func (u *instance) logChanges(ctx context.Context) {
	log := klog.FromContext(ctx)
	var logged map[source.Note]bool
	var failing bool
	wait.UntilWithContext(ctx, func(context.Context) {
		trouble := u.core.Trouble()
		if trouble != nil && !failing && ctx.Err() == nil {
			log.Error(trouble, "Cannot confirm the documents with the API server")
		} else if trouble == nil && failing {
			log.Info("The documents are current again")
		}
		failing = trouble != nil

		current := map[source.Note]bool{}
		for _, status := range u.core.Sources() {
			for _, note := range status.Notes {
				if current[note] = true; !logged[note] {
					log.Info("Serving an API differently from the API server", "groupVersion", note.GroupVersion.String(), "resource", note.Resource, "state", note.State, "cause", note.Cause, "detail", note.Detail)
				}
			}
		}
		for note := range logged {
			if !current[note] {
				log.Info("No longer the case", "groupVersion", note.GroupVersion.String(), "resource", note.Resource, "state", note.State, "cause", note.Cause)
			}
		}
		logged = current
	}, u.Pace.look)
}

// sourceCollector reports the sources' states and the documents' ages at each scrape.
type sourceCollector struct {
	core         *core.Core
	sources, age *prometheus.Desc
}

func newSourceCollector(documents *core.Core) *sourceCollector {
	return &sourceCollector{
		core:    documents,
		sources: prometheus.NewDesc("breakwater_sources", "Group/versions, by who serves them and how Breakwater does.", []string{"origin", "state"}, nil),
		age:     prometheus.NewDesc("breakwater_document_age_seconds", "Time since the API server last confirmed a document.", []string{"document"}, nil),
	}
}

func (c *sourceCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- c.sources
	descs <- c.age
}

func (c *sourceCollector) Collect(metrics chan<- prometheus.Metric) {
	type class struct {
		origin source.Origin
		state  source.State
	}
	counts := map[class]float64{}
	for _, status := range c.core.Sources() {
		counts[class{status.Origin, status.State()}]++
	}
	for _, origin := range []source.Origin{source.BuiltIn, source.CRD, source.Aggregated} {
		for _, state := range []source.State{source.Current, source.Repaired, source.Remembered, source.Withheld} {
			metrics <- prometheus.MustNewConstMetric(c.sources, prometheus.GaugeValue, counts[class{origin, state}], string(origin), string(state))
		}
	}
	for kind, confirmed := range map[reply.Kind]time.Time{reply.Discovery: c.core.Confirmed(), reply.OpenAPIV2: c.core.SchemaConfirmed()} {
		if !confirmed.IsZero() {
			metrics <- prometheus.MustNewConstMetric(c.age, prometheus.GaugeValue, time.Since(confirmed).Seconds(), string(kind))
		}
	}
}
