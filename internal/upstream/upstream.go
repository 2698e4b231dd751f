package upstream

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	dto "github.com/prometheus/client_model/go"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/monitor"
	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/internal/lists"
)

// Config says how to stand in front of one API server.
type Config struct {
	Options
	Pace Pace
	// Account is for Breakwater's own reads.
	Account *rest.Config
	// Callers carries what callers send. It holds credentials only under "exec".
	Callers http.RoundTripper
	// Redial, if set, makes the next requests of Callers and Account take new connections.
	Redial func()
	// Builds is shared by all clusters of a process.
	Builds       *build.Pool
	SnapshotPath string
	// Findings shows the cluster's findings. If it is nil, no rule runs and nothing is watched for one.
	Findings *monitor.Fleet
	// Cluster names the cluster in findings. It is zero for that of --kubeconfig.
	Cluster diagnose.Cluster
	// Record holds the kinds that are withheld from Argo CD. If it is nil, none is.
	Record lists.Record
	// Refresh, if set, makes Argo CD reload the cluster.
	Refresh func(context.Context) error
	// FailFast makes Run fail at the start if Account leads to no API server that can be trusted.
	FailFast bool
	// LazySchema fetches no schema until a client asks for OpenAPI.
	LazySchema bool
	// Pause puts off the start. Until it ends, every request is forwarded.
	Pause Pause
	// AwaitTurn, if set, is called before each start, and returns when the cluster may take the memory that a start needs.
	AwaitTurn func(context.Context)
	// MemoryIsShort, if set, says that a cluster which awaits its turn must only forward. A race takes nearly as much memory as a start.
	MemoryIsShort func() bool
}

// Pause is a time in which a cluster's requests are only forwarded.
type Pause struct {
	Until time.Time
	Cause error
}

// Pace says how much work is done that no request has asked for.
type Pace struct {
	// These are the core's options of the same names.
	pollAPIs, pollRest time.Duration
	prepareFullV2      bool
	// look is how often the documents are looked at for changes to log or save.
	look time.Duration
	// reconnect and rules are the longest pauses between tries to connect, and between runs of the rules.
	reconnect, rules time.Duration
	// lookUpServices reads the Services that the rules need one by one, and watches none.
	lookUpServices bool
}

// Attentive is the pace for the one cluster that a process is started for.
func Attentive() Pace {
	return Pace{prepareFullV2: true, look: time.Second, reconnect: 3 * time.Second}
}

// Thrifty is the pace for one cluster among hundreds.
func Thrifty() Pace {
	return Pace{
		pollAPIs: 10 * time.Second, pollRest: time.Minute,
		look: 10 * time.Second, reconnect: 10 * time.Second, rules: time.Minute, lookUpServices: true,
	}
}

// Upstream is one fronted cluster. It is an http.Handler and a prometheus.Gatherer.
type Upstream struct {
	// ctx ends the work that callers' requests start.
	ctx     context.Context
	current atomic.Pointer[instance]
	// metrics has those that outlive an instance.
	metrics  *prometheus.Registry
	restarts *prometheus.CounterVec
}

// New returns an Upstream that forwards. It makes no request. What callers' requests start ends with ctx.
func New(ctx context.Context, config Config) (*Upstream, error) {
	first, err := newInstance(ctx, config)
	if err != nil {
		return nil, err
	}
	u := &Upstream{ctx: ctx, metrics: prometheus.NewRegistry()}
	u.current.Store(first)
	u.restarts = promauto.With(u.metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "breakwater_cluster_restarts_total", Help: "Times that Breakwater dropped what it knew of a cluster and started again, by cause.",
	}, []string{"cause"})
	promauto.With(u.metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "breakwater_forwarding_only", Help: "1 while Breakwater's own trouble keeps it from serving a cluster's documents.",
	}, func() float64 {
		if state, _ := u.State(); state == fleetstatus.Forwarding {
			return 1
		}
		return 0
	})
	return u, nil
}

func (u *Upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	u.current.Load().handler.ServeHTTP(w, r)
}

// EndWatches ends the watches that are being forwarded, so that their clients resume them.
func (u *Upstream) EndWatches() { u.current.Load().handler.EndWatches() }

// WantSchema ends the wait of [Config.LazySchema].
func (u *Upstream) WantSchema() { u.current.Load().core.WantSchema() }

// MissingAPIs returns the aggregated APIs that are down, and whose kinds discovery therefore lacks.
func (u *Upstream) MissingAPIs() []schema.GroupVersion { return u.current.Load().core.MissingAPIs() }

// Cluster returns the API server as Breakwater's own account sees it. Its clients stop working after a cutover.
func (u *Upstream) Cluster() *cluster.Cluster { return u.current.Load().cluster }

// Gather returns the cluster's metrics, with no label that names it.
func (u *Upstream) Gather() ([]*dto.MetricFamily, error) {
	return prometheus.Gatherers{u.metrics, u.current.Load().metrics}.Gather()
}
