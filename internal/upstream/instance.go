package upstream

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"

	"breakwater.dev/breakwater/internal/access"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/core"
	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/diagnose/monitor"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/lists"
	"breakwater.dev/breakwater/internal/reply"
)

// These say how long a replica stays unready while its first build fails, and while it is under way.
const failingBuildPatience, slowBuildPatience = 2 * time.Minute, 10 * time.Minute

// instance is all that an Upstream has learned of its cluster, and the parts that learn it. It runs once.
type instance struct {
	Config
	metrics   *prometheus.Registry
	cluster   *cluster.Cluster
	identity  *identityCheck
	informers informers.SharedInformerFactory
	core      *core.Core
	lists     *lists.Tracker
	guards    guards
	handler   *front.Handler
	// monitor and watches are nil if no rule runs.
	monitor *monitor.Monitor
	watches *monitor.Watches

	// restarted says that another instance came before this one. Pause.Cause says what ended it.
	restarted      bool
	unreadyUntil   time.Time
	ignoreSnapshot bool
	hadTurn        atomic.Bool
	// unconnected is why the API server has not accepted the account yet, or nil.
	unconnected atomic.Pointer[error]
	// savedDigest is that of the snapshot on disk.
	savedDigest [sha256.Size]byte
	// readyWithoutDocuments says that waiting for the first build would serve clients worse than forwarding does.
	readyWithoutDocuments atomic.Bool
}

// newInstance wires the parts of one cluster, and makes no request.
func newInstance(ctx context.Context, config Config) (*instance, error) {
	u := &instance{Config: config, metrics: prometheus.NewRegistry()}
	account, identity, err := checkIdentity(u.Account)
	if u.identity = identity; err == nil {
		u.cluster, err = cluster.New(account, u.Callers, u.metrics)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	server := u.cluster.Server()
	u.informers = informers.NewSharedInformerFactory(u.cluster.Client, 0)
	if !u.WithholdUnlistable {
		u.Record = nil
	}
	u.lists = lists.NewTracker(lists.Config{
		Server: server, Callers: u.Callers, APIs: u, Record: u.Record, MayDeploy: u.withheldApplications.value == deployAnyway, Refresh: u.Refresh, Metrics: u.metrics,
	})
	u.core = core.New(core.Config{
		API: u.cluster, Builder: u.Builds.NewBuilder(u.metrics), Lists: u.lists,
		Options: core.Options{
			RememberUnavailable: u.unavailableAPIs.value == rememberUnavailable, LeanSchemaFor: u.LeanSchemaFor,
			PollAPIs: u.Pace.pollAPIs, PollRest: u.Pace.pollRest, PrepareFullV2: u.Pace.prepareFullV2, LazySchema: u.LazySchema,
		},
	})
	u.metrics.MustRegister(newSourceCollector(u.core))

	guarded, err := u.guard(ctx, u.lists)
	if err != nil {
		return nil, err
	}
	u.handler = front.NewHandler(front.Config{
		Server: server, Transport: u.lists, Guarded: guarded, Route: u.route, Grace: u.AccessGrace, Metrics: u.metrics,
		Access: access.NewChecker(ctx, access.Upstream{Server: server, Transport: u.Callers, Restarting: u.cluster.Restarting}, u.AccessGrace, u.metrics),
	})
	if u.Findings != nil {
		u.monitor, err = u.newMonitor()
	}
	return u, err
}

var errMemoryShort = errors.New("the replica has no memory left for another cluster: raise Breakwater's memory limit")

// paused returns why every request is left to the API server, or nil.
func (u *instance) paused() error {
	switch {
	case u.Pause.Cause != nil && time.Now().Before(u.Pause.Until):
		return u.Pause.Cause
	case u.MemoryIsShort != nil && !u.hadTurn.Load() && u.MemoryIsShort():
		return errMemoryShort
	}
	return nil
}

func (u *instance) route(r *http.Request) (reply.Kind, reply.Lookup) {
	if u.paused() != nil {
		return "", nil
	}
	return u.core.Route(r)
}

// The tracker of lists is made before the core, which asks it what to withhold. So it reaches the core through these.

func (u *instance) Catalog() *discovery.Catalog                 { return u.core.Catalog() }
func (u *instance) MayBeAggregated(gv schema.GroupVersion) bool { return u.core.MayBeAggregated(gv) }

// run returns when ctx has ended or any part has failed, and all parts have stopped.
func (u *instance) run(ctx context.Context) error {
	defer u.informers.Shutdown()
	parts, ctx := errgroup.WithContext(ctx)
	start := func(part func() error) {
		parts.Go(func() (err error) {
			defer cluster.RecoverAs(&err)
			return part()
		})
	}
	background := func(task func(context.Context)) { start(func() error { task(ctx); return nil }) }
	background(u.lists.Run)
	if u.monitor != nil {
		// The rules run while the API server is away too, to report just that.
		background(func(ctx context.Context) { u.Findings.Follow(ctx, u.monitor) })
	}
	start(func() error {
		if !delay.Sleep(ctx, time.Until(u.Pause.Until)) {
			return nil
		}
		if u.AwaitTurn != nil {
			u.AwaitTurn(ctx)
		}
		u.hadTurn.Store(true)
		var saved *snapshot
		if !u.ignoreSnapshot && ctx.Err() == nil {
			saved = loadSnapshot(ctx, u.SnapshotPath)
		}
		identity, err := u.connect(ctx, saved)
		if err != nil || ctx.Err() != nil {
			return err
		}
		if saved == nil || !u.restore(ctx, saved, identity) {
			u.readyWithoutDocuments.Store(false)
		}
		u.noteIdentity(identity)
		start(func() error { return u.awaitCutover(ctx) })
		u.informers.StartWithContext(ctx)
		background(u.limitUnreadiness)
		background(u.logChanges)
		background(func(ctx context.Context) { u.keepSnapshot(ctx, identity) })
		if u.watches != nil {
			background(u.watches.Run)
		}
		return u.core.Run(ctx)
	})
	return parts.Wait()
}

// limitUnreadiness makes a replica that cannot build its documents ready to forward. One that is only
// slow gets much longer, since a rollout would otherwise replace replicas that have theirs.
func (u *instance) limitUnreadiness(ctx context.Context) {
	started := time.Now()
	_ = wait.PollUntilContextCancel(ctx, 5*time.Second, false, func(context.Context) (bool, error) {
		if waited := time.Since(started); waited > slowBuildPatience || waited > failingBuildPatience && u.core.Trouble() != nil {
			u.readyWithoutDocuments.Store(true)
		}
		return u.core.Ready() || u.readyWithoutDocuments.Load(), nil
	})
}
