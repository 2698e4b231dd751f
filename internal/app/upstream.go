package app

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/access"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/schema"
	"breakwater.dev/breakwater/internal/source"
)

// upstreamConfig says how to stand in front of one API server.
type upstreamConfig struct {
	options *Options
	// account is Breakwater's own.
	account *rest.Config
	// callers carries what callers send. In "serve" it holds no credentials.
	callers http.RoundTripper
	// mayBeLimited lets the account lack the right to watch CRDs and APIServices.
	mayBeLimited bool
	snapshotPath string
	metrics      prometheus.Registerer
}

// upstream is all that belongs to one API server.
type upstream struct {
	upstreamConfig
	cluster   *cluster.Cluster
	discovery *discovery.Store
	schema    *schema.Schema
	handler   *front.Handler
	// informers starts once the API server has accepted the account.
	informers informers.SharedInformerFactory
	guards    guards

	tasks []func(context.Context) error
	// offline says that there is a snapshot of this server, which has yet to answer.
	offline atomic.Bool
}

// newUpstream wires the parts together and makes no request. Their work ends with ctx.
func newUpstream(ctx context.Context, config upstreamConfig) (*upstream, error) {
	u := &upstream{upstreamConfig: config}
	var err error
	if u.cluster, err = cluster.New(config.account, config.metrics); err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	u.informers = informers.NewSharedInformerFactory(u.cluster.Client, 0)
	u.discovery = discovery.New(ctx, u.cluster, config.callers, discovery.Options{
		RememberUnavailable: config.options.UnavailableAPIs == rememberUnavailable,
		WithholdUnlistable:  config.options.WithholdUnlistable,
	})
	u.schema = schema.New(ctx, u.cluster, u.discovery, config.metrics)
	guarded, err := u.guard(ctx, u.discovery.ObserveLists(config.callers))
	if err != nil {
		return nil, err
	}
	u.handler = front.NewHandler(front.Config{
		Server: u.cluster.Server(), Transport: config.callers, Guarded: guarded,
		Access: access.NewChecker(ctx, access.Upstream{Server: u.cluster.Server(), Transport: config.callers, Restarting: u.cluster.Restarting},
			config.options.AccessGrace, config.metrics),
		Stores: []reply.Store{u.discovery, u.schema.V2(), u.schema.V3()},
		Grace:  config.options.AccessGrace, Metrics: config.metrics,
	})
	config.metrics.MustRegister(newSourceCollector(u))
	return u, nil
}

// whenConnected adds a task, before run. It starts once the API server has
// accepted the account and the informers have started, and must return when its context ends. Its error is fatal.
func (u *upstream) whenConnected(task func(context.Context) error) { u.tasks = append(u.tasks, task) }

// run follows the API server until ctx ends, and then saves the snapshot. It fails if the account is unfit.
func (u *upstream) run(ctx context.Context) error {
	saved := loadSnapshot(ctx, u.snapshotPath)
	identity, err := u.connect(ctx, func() { u.offline.Store(saved != nil && saved.Server == u.cluster.Address()) })
	if err != nil || ctx.Err() != nil {
		return err
	}
	if saved == nil || !u.restore(ctx, saved, identity) {
		u.offline.Store(false)
	}

	group, ctx := errgroup.WithContext(ctx)
	u.informers.Start(ctx.Done())
	defer u.informers.Shutdown()
	for _, follow := range []func(context.Context){u.cluster.Run, u.discovery.Run, u.schema.Run, u.logNotes} {
		group.Go(func() error { follow(ctx); return nil })
	}
	group.Go(func() error { u.keepSnapshot(ctx, identity); return nil })
	for _, task := range u.tasks {
		group.Go(func() error { return task(ctx) })
	}
	return group.Wait()
}

// ready does not depend on the API server once there is something to serve:
// taking every replica out of its Service would turn an outage into a worse one.
func (u *upstream) ready() bool { return u.schema.Ready() || u.offline.Load() }

// sources describes each group/version as it is being served.
func (u *upstream) sources() []source.Status {
	sources := slices.Clone(u.schema.Sources())
	for _, note := range u.discovery.Notes() {
		i := slices.IndexFunc(sources, func(s source.Status) bool { return s.GroupVersion == note.GroupVersion })
		if i < 0 {
			i, sources = len(sources), append(sources, source.Status{GroupVersion: note.GroupVersion, Origin: u.cluster.Origin(note.GroupVersion)})
		}
		sources[i].Notes = append(slices.Clip(sources[i].Notes), note)
	}
	return sources
}

// listReports describes the resources whose lists fail, are forbidden or have lately recovered.
func (u *upstream) listReports() []source.ListReport { return nil }
