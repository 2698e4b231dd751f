package monitor

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/source"
)

// interval is the time between runs. Running on each event instead would let a
// write loop, which is one of the faults, set the pace.
const interval = 2 * time.Second

// Inputs are where a Monitor gets its facts.
type Inputs struct {
	// Cluster is zero for the cluster in Breakwater's own kubeconfig.
	Cluster diagnose.Cluster
	// MaxInterval is what the time between runs may grow to while nothing changes. Whoever reads the findings gets a new run.
	MaxInterval time.Duration
	// FirstSeenPath is the file that keeps the findings' ages across restarts, or empty.
	FirstSeenPath string
	// Watched fills a State from the watches and the guards, coverage included.
	Watched func(*diagnose.State)
	// Sources returns false until the first documents are built.
	Sources func() ([]source.Status, bool)
	// Lists returns what forwarded lists have shown.
	Lists func() []source.ListReport
	// Definitions fetches the API server's own /openapi/v2.
	Definitions func(context.Context) (diagnose.OpenAPI, error)
}

// Monitor holds the outcome of the latest run. A [Fleet] runs it and shows it.
type Monitor struct {
	inputs Inputs
	frozen frozenProbe
	latest atomic.Pointer[outcome]
	// failure is why the latest run did not finish, or nil.
	failure atomic.Pointer[error]
	// refreshes carries the channels of those who wait for a new run.
	refreshes chan chan struct{}
}

// outcome is one run. It is never changed once stored.
type outcome struct {
	report diagnose.Report
	// since is when each finding, and each rule's gap, was first seen.
	since map[string]time.Time
	at    time.Time
}

// New returns a Monitor that has not run yet.
func New(inputs Inputs) *Monitor {
	return &Monitor{inputs: inputs, refreshes: make(chan chan struct{}), frozen: frozenProbe{fetch: inputs.Definitions}}
}

// run applies the rules until ctx ends.
func (m *Monitor) run(ctx context.Context) {
	defer m.frozen.fetching.Wait()
	log := klog.FromContext(ctx)
	ages := loadFirstSeen(log, m.inputs.FirstSeenPath)
	eager := wait.Backoff{Duration: interval, Factor: 2, Jitter: 0.1, Steps: math.MaxInt, Cap: max(interval, m.inputs.MaxInterval)}
	pace := eager
	var asker chan struct{}
	for {
		if m.publish(log, m.examine(ctx), ages) {
			pace = eager
		}
		if asker != nil {
			close(asker)
			asker = nil
		}
		select {
		case <-ctx.Done():
			return
		case asker = <-m.refreshes:
		case <-time.After(pace.Step()):
		}
	}
}

// recent returns an outcome that is at most a few seconds old, or nil if the rules have not run.
func (m *Monitor) recent() *outcome {
	if latest := m.latest.Load(); latest != nil && time.Since(latest.at) > interval {
		done := make(chan struct{})
		select {
		case m.refreshes <- done:
			<-done
		default: // It is running now, or has stopped.
		}
	}
	return m.latest.Load()
}

func (m *Monitor) state(ctx context.Context) *diagnose.State {
	state := &diagnose.State{Now: time.Now(), Cluster: m.inputs.Cluster, KubectlFlags: m.inputs.Cluster.KubectlFlags()}
	m.inputs.Watched(state)
	// Caches have no order, and a finding should read the same from run to run.
	slices.SortFunc(state.CRDs, func(a, b diagnose.CRD) int { return strings.Compare(a.Object.Name, b.Object.Name) })
	slices.SortFunc(state.APIServices, func(a, b diagnose.APIService) int { return strings.Compare(a.Object.Name, b.Object.Name) })
	slices.SortStableFunc(state.Webhooks, func(a, b diagnose.Webhook) int { return strings.Compare(a.Configuration.Name, b.Configuration.Name) })
	state.Coverage.Skip("run doctor drift on two renders", diagnose.InputRenders)
	if sources, built := m.inputs.Sources(); built {
		addSources(state, sources)
	}
	addLists(state, m.inputs.Lists())
	m.frozen.update(ctx, state)
	return state
}

// publish stores a report, logs how it differs from the last, and returns whether it does.
func (m *Monitor) publish(log klog.Logger, report diagnose.Report, ages *firstSeen) (changed bool) {
	previous := cmp.Or(m.latest.Load(), &outcome{})
	next := &outcome{report: report, since: ages.update(log, report), at: time.Now()}
	m.latest.Store(next)
	logChanges(log, previous.report, report)
	return !maps.Equal(previous.since, next.since)
}

func logChanges(log klog.Logger, before, after diagnose.Report) {
	was := map[string]diagnose.Finding{}
	for _, finding := range before.Findings {
		was[finding.Name] = finding
	}
	for _, finding := range after.Findings {
		if was[finding.Name].Severity != finding.Severity {
			log.Info("New finding", "finding", finding.Name, "rule", finding.Rule, "severity", finding.Severity,
				"summary", finding.Summary, "evidence", finding.Evidence)
		}
		delete(was, finding.Name)
	}
	for _, finding := range was {
		log.Info("Finding cleared", "finding", finding.Name, "rule", finding.Rule)
	}
}
