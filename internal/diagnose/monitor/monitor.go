// Package monitor applies the rules to a running server's view of its cluster,
// and shows the outcome as API objects, metrics and log lines.
//
// It reads caches that are already kept, so a run costs the API server nothing.
// The one exception is in frozen.go.
package monitor

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/source"
)

// interval is the time between runs. Running on each event instead would let a
// write loop, which is one of the faults, set the pace.
const interval = 2 * time.Second

// Inputs are where a Monitor gets its facts.
type Inputs struct {
	// Watched fills a State from the watches and the guards, coverage included.
	Watched func(*diagnose.State)
	// Sources returns false until the first documents are built.
	Sources func() ([]source.Status, bool)
	// Definitions fetches the API server's own /openapi/v2.
	Definitions func(context.Context) (diagnose.OpenAPI, error)
}

// Monitor holds the outcome of the latest run. It is a prometheus.Collector and
// an apiserver.Source.
type Monitor struct {
	metrics
	inputs Inputs
	frozen frozenProbe
	latest atomic.Pointer[outcome]
}

// outcome is one run. It is never changed once stored.
type outcome struct {
	report diagnose.Report
	// since is when each finding, and each rule's gap, was first seen.
	since map[string]time.Time
}

// New returns a Monitor that has not run yet.
func New(inputs Inputs) *Monitor {
	return &Monitor{metrics: newMetrics(), inputs: inputs, frozen: frozenProbe{fetch: inputs.Definitions}}
}

// Run applies the rules until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	defer m.frozen.fetching.Wait()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		m.publish(klog.FromContext(ctx), diagnose.Run(m.state(ctx)))
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (m *Monitor) state(ctx context.Context) *diagnose.State {
	state := &diagnose.State{Now: time.Now()}
	m.inputs.Watched(state)
	// Caches have no order, and a finding should read the same from run to run.
	slices.SortFunc(state.CRDs, func(a, b diagnose.CRD) int { return strings.Compare(a.Object.Name, b.Object.Name) })
	slices.SortFunc(state.APIServices, func(a, b diagnose.APIService) int { return strings.Compare(a.Object.Name, b.Object.Name) })
	slices.SortStableFunc(state.Webhooks, func(a, b diagnose.Webhook) int { return strings.Compare(a.Configuration.Name, b.Configuration.Name) })
	state.Coverage.Skip("run doctor drift on two renders", diagnose.InputRenders)
	if sources, built := m.inputs.Sources(); built {
		addSources(state, sources)
	}
	m.frozen.update(ctx, state)
	return state
}

// addSources turns what Breakwater did to the documents into the faults behind it.
func addSources(state *diagnose.State, sources []source.Status) {
	state.Coverage.Read(diagnose.InputSchemas, diagnose.InputDiscovery, diagnose.InputAPILists, diagnose.InputCRDLists)
	for _, status := range sources {
		gv := status.GroupVersion
		down := slices.ContainsFunc(status.Notes, func(note source.Note) bool { return note.Cause == source.Unavailable }) ||
			slices.ContainsFunc(state.APIServices, func(api diagnose.APIService) bool { return api.GroupVersion == gv && api.Unavailable != "" })
		defect := diagnose.SchemaDefect{GroupVersion: gv, Repaired: true, Missing: true}
		for _, note := range status.Notes {
			switch note.Cause {
			case source.InvalidSchema:
				defect.Problems, defect.Missing = append(defect.Problems, note.Detail), false
			case source.MissingSchema:
				// A dead API has no schema either, and its own finding.
				if !down {
					defect.Problems = append(defect.Problems, note.Detail)
				}
			case source.Unavailable:
				state.StaleAPIs = append(state.StaleAPIs, diagnose.StaleAPI{GroupVersion: gv, Remembered: true})
			case source.ConversionWebhook, source.ListsFail:
				state.ListFailures = append(state.ListFailures, diagnose.ListFailure{Resource: gv.WithResource(note.Resource), Cause: note.Detail, Withheld: true})
			}
		}
		if len(defect.Problems) > 0 {
			state.SchemaDefects = append(state.SchemaDefects, defect)
		}
	}
}

// publish stores a report, and logs how it differs from the last.
func (m *Monitor) publish(log klog.Logger, report diagnose.Report) {
	previous := m.latest.Load()
	if previous == nil {
		previous = &outcome{}
	}
	next := &outcome{report: report, since: map[string]time.Time{}}
	carry := func(name string) {
		if next.since[name] = previous.since[name]; next.since[name].IsZero() {
			next.since[name] = time.Now()
		}
	}
	was := map[string]diagnose.Severity{}
	for _, finding := range previous.report.Findings {
		was[finding.Name] = finding.Severity
	}
	for _, finding := range report.Findings {
		carry(finding.Name)
		if was[finding.Name] != finding.Severity {
			log.Info("New finding", "finding", finding.Name, "rule", finding.Rule, "severity", finding.Severity,
				"summary", finding.Summary, "evidence", finding.Evidence)
		}
	}
	for _, check := range report.Checks {
		if len(check.Gaps) > 0 {
			carry(gapName(check))
		}
	}
	for _, finding := range previous.report.Findings {
		if _, still := next.since[finding.Name]; !still {
			log.Info("Finding cleared", "finding", finding.Name, "rule", finding.Rule)
		}
	}
	m.latest.Store(next)
}
