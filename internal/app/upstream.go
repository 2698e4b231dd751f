package app

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/access"
	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/core"
	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/source"
)

// These say how long a replica stays unready while its first build fails, and while it is under way.
const failingBuildPatience, slowBuildPatience = 2 * time.Minute, 10 * time.Minute

// upstreamConfig says how to stand in front of one API server.
type upstreamConfig struct {
	options *Options
	// account is Breakwater's own.
	account *rest.Config
	// callers carries what callers send. In "serve" it holds no credentials.
	callers http.RoundTripper
	// mayBeLimited is for a private front, whose user may not be allowed to watch what findings need.
	mayBeLimited bool
	// remote is for one cluster of a fleet.
	remote bool
	// builds is shared by all upstreams of a process. If it is nil, this one gets its own.
	builds       *build.Pool
	snapshotPath string
	metrics      prometheus.Registerer
}

// upstream is all that belongs to one API server.
type upstream struct {
	upstreamConfig
	cluster *cluster.Cluster
	builder *build.Builder
	core    *core.Core
	handler *front.Handler
	// informers starts once the API server has accepted the account.
	informers informers.SharedInformerFactory
	guards    guards

	tasks []func(context.Context) error
	// savedDigest is that of the snapshot on disk.
	savedDigest [sha256.Size]byte
	// readyWithoutDocuments says that waiting for the first build would serve clients worse than forwarding does.
	readyWithoutDocuments atomic.Bool
}

// newUpstream wires the parts together and makes no request. Their work ends with ctx.
func newUpstream(ctx context.Context, config upstreamConfig) (*upstream, error) {
	u := &upstream{upstreamConfig: config}
	var err error
	if u.cluster, err = cluster.New(config.account, config.callers, config.metrics); err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	u.informers = informers.NewSharedInformerFactory(u.cluster.Client, 0)
	u.builder = cmp.Or(config.builds, build.NewPool()).NewBuilder(config.metrics)
	var pollAPIs, pollRest time.Duration
	if config.remote {
		pollAPIs, pollRest = 10*time.Second, time.Minute
	}
	u.core = core.New(core.Config{
		API: u.cluster, Builder: u.builder, Server: u.cluster.Server(), Callers: config.callers,
		Options: core.Options{
			RememberUnavailable: config.options.UnavailableAPIs == rememberUnavailable,
			WithholdUnlistable:  config.options.WithholdUnlistable,
			PollAPIs:            pollAPIs, PollRest: pollRest, PrepareFullV2: !config.remote,
			LeanSchemaFor: config.options.LeanSchemaFor,
		},
	})
	observed := u.core.Observe(config.callers)
	guarded, err := u.guard(ctx, observed)
	if err != nil {
		return nil, err
	}
	u.handler = front.NewHandler(front.Config{
		Server: u.cluster.Server(), Transport: observed, Guarded: guarded,
		Access: access.NewChecker(ctx, access.Upstream{Server: u.cluster.Server(), Transport: config.callers, Restarting: u.cluster.Restarting},
			config.options.AccessGrace, config.metrics),
		Stores: u.core.Stores(),
		Grace:  config.options.AccessGrace, Metrics: config.metrics,
	})
	config.metrics.MustRegister(newSourceCollector(u))
	return u, nil
}

// whenConnected adds a task, before run. It starts once the API server has accepted the account and
// the informers have started, and must return when its context ends. Its error is logged, and stops nothing else.
func (u *upstream) whenConnected(task func(context.Context) error) { u.tasks = append(u.tasks, task) }

// run follows the API server until ctx ends, and then saves the snapshot. It fails only at the start, if the
// kubeconfig leads to no API server that Breakwater can trust, so that not even forwarding could work.
func (u *upstream) run(ctx context.Context) error {
	defer u.builder.Close()
	saved := loadSnapshot(ctx, u.snapshotPath)
	identity, err := u.connect(ctx, saved)
	if err != nil || ctx.Err() != nil {
		return err
	}
	if saved == nil || !u.restore(ctx, saved, identity) {
		u.readyWithoutDocuments.Store(false)
	}

	u.informers.StartWithContext(ctx)
	defer u.informers.Shutdown()
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { _ = u.core.Run(ctx) })
	tasks.Go(func() { u.limitUnreadiness(ctx) })
	tasks.Go(func() { u.logChanges(ctx) })
	tasks.Go(func() { u.keepSnapshot(ctx, identity) })
	for _, task := range u.tasks {
		tasks.Go(func() {
			if err := task(ctx); err != nil && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "A task has stopped, and the front goes on without it")
			}
		})
	}
	return nil
}

// limitUnreadiness makes a replica that cannot build its documents ready to forward. One that is only
// slow gets much longer, since a rollout would otherwise replace replicas that have theirs.
func (u *upstream) limitUnreadiness(ctx context.Context) {
	started := time.Now()
	_ = wait.PollUntilContextCancel(ctx, 5*time.Second, false, func(context.Context) (bool, error) {
		if waited := time.Since(started); waited > slowBuildPatience || waited > failingBuildPatience && u.core.Trouble() != nil {
			u.readyWithoutDocuments.Store(true)
		}
		return u.ready(), nil
	})
}

// ready does not depend on the API server once there is something to serve:
// taking every replica out of its Service would turn an outage into a worse one.
func (u *upstream) ready() bool { return u.core.Ready() || u.readyWithoutDocuments.Load() }

// sources describes each group/version as it is being served.
func (u *upstream) sources() []source.Status { return u.core.Sources() }

// listReports describes the resources whose lists fail, are forbidden or have lately recovered.
func (u *upstream) listReports() []source.ListReport { return u.core.Lists() }
