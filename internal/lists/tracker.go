package lists

import (
	"context"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/discovery"
)

// The loop runs often only while a list fails, since a fleet has hundreds of trackers.
const busyInterval, idleInterval = 250 * time.Millisecond, 3 * time.Second

// APIs says which APIs a cluster has.
type APIs interface {
	// Catalog returns nil until discovery has been read.
	Catalog() *discovery.Catalog
	// MayBeAggregated reports whether an extension server may be the one that answers.
	MayBeAggregated(schema.GroupVersion) bool
}

// Config is what a [Tracker] needs.
type Config struct {
	Server *url.URL
	// Callers carries callers' requests. It must add no credentials of Breakwater's.
	Callers http.RoundTripper
	APIs    APIs
	// Record is nil if no kind may be withheld.
	Record Record
	// MayDeploy lets Applications with a withheld kind sync all the same.
	MayDeploy bool
	// Refresh, if set, makes Argo CD reload the cluster. It is for an Argo CD that cannot be sent a CRD event.
	Refresh func(context.Context) error
	Metrics prometheus.Registerer
}

// Tracker follows one cluster's failing lists. It is the transport for callers' requests.
type Tracker struct {
	config     Config
	prober     *Prober
	retry      *retrier
	loadsSaved prometheus.Counter
	wake       chan struct{}

	mu       sync.Mutex
	suspects map[key]*suspect
	agents   map[Client]*agent
	// changes holds what requests and probes have shown of the record's kinds, until the loop has written it.
	changes map[key]change
	// progress is closed and replaced whenever something that a request may wait for has happened.
	progress chan struct{}

	// The rest belongs to the loop.
	probes      sync.WaitGroup
	lastCatalog *discovery.Catalog
	deadAPIs    sets.Set[schema.GroupVersion]
	// saveAfter spaces the attempts to write a record that cannot be written.
	saveAfter time.Time
	refreshed time.Time
}

// key names one client's lists of one collection.
type key struct {
	Client
	Collection
}

// NewTracker returns a tracker that forwards at once, and acts on what it sees once it runs.
func NewTracker(config Config) *Tracker {
	return &Tracker{
		config: config, prober: &Prober{Server: config.Server, Transport: config.Callers},
		retry: newRetrier(config.Callers, config.Metrics),
		loadsSaved: promauto.With(config.Metrics).NewCounter(prometheus.CounterOpts{
			Name: "breakwater_loads_saved_total", Help: "Loads of the cluster that Argo CD began while a kind that would have failed them was withheld.",
		}),
		wake: make(chan struct{}, 1), progress: make(chan struct{}),
		suspects: map[key]*suspect{}, agents: map[Client]*agent{}, changes: map[key]change{},
	}
}

// Run acts on failing lists until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	defer t.probes.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for ctx.Err() == nil {
		interval := idleInterval
		if busy := t.pass(ctx); busy {
			interval = busyInterval
		}
		select {
		case <-ctx.Done():
		case <-t.wake:
		case <-time.After(interval):
		}
	}
}

// pass does all that is due, and reports whether any list is still in doubt.
func (t *Tracker) pass(ctx context.Context) (busy bool) {
	t.saveChanges(ctx)
	t.startProbes(ctx)
	t.withholdFromFailedLoads(ctx)
	t.catchUp(ctx)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.forgetAgents()
	return len(t.suspects) > 0
}

func (t *Tracker) withheld(ctx context.Context) []Withheld {
	if t.config.Record == nil {
		return nil
	}
	return t.config.Record.Kinds(ctx)
}

// notify wakes the loop and the requests that wait. The caller holds the lock.
func (t *Tracker) notify() {
	close(t.progress)
	t.progress = make(chan struct{})
	delay.Wake(t.wake)
}

// await returns when done does, which runs under the lock, or else after patience.
func (t *Tracker) await(ctx context.Context, patience time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ctx.Err() == nil {
		t.mu.Lock()
		over, progress := done(), t.progress
		t.mu.Unlock()
		if over {
			return
		}
		select {
		case <-progress:
		case <-ctx.Done():
		}
	}
}
