package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/internal/hold"
	"breakwater.dev/breakwater/internal/printable"
	"breakwater.dev/breakwater/internal/upstream"
)

// sweepInterval is how often idle and removed clusters are looked for.
const sweepInterval = time.Second

// goneMemory is how long a deleted source's clients are kept from the route of another source for the same server.
const goneMemory = 10 * time.Minute

// Upstream is an [upstream.Upstream], or a test's stand-in for one.
type Upstream interface {
	http.Handler
	prometheus.Gatherer
	Run(context.Context) error
	EndWatches()
	Ready() error
	State() (fleetstatus.State, error)
	Status() fleetstatus.Cluster
}

type upstreamMaker func(context.Context, upstream.Config) (Upstream, error)

// Config is what a Fleet needs.
type Config struct {
	Options
	// Shared holds the values that all clusters have in common.
	Shared upstream.Config
	Local  Local
	// Client is the local cluster's, which has Argo CD's Secrets.
	Client kubernetes.Interface
	// Holds has the withheld kinds of all clusters.
	Holds   *hold.Keeper
	Metrics prometheus.Registerer
	// Certificates is not called before Run, or before the first TLS handshake.
	Certificates func() Certificates
	ProxyPort    uint16
	// MemoryIsShort keeps further remote clusters from starting.
	MemoryIsShort func() bool
}

// Fleet hands each request to its cluster. It is also a prometheus.Gatherer of their metrics.
type Fleet struct {
	config Config
	// ctx ends every session.
	ctx context.Context
	// dir holds a folder for each remote cluster.
	dir         string
	newUpstream upstreamMaker
	local       Upstream
	refresher   *refresher
	current     atomic.Pointer[table]
	starts      startGate

	// mu orders the changes to the table, and guards members.
	mu sync.Mutex
	// members keeps a removed one until its session has stopped, since the cluster may come back before that.
	members map[key]*member
}

// table is the fleet at one moment. It is never changed once stored.
type table struct {
	plan
	// complete is false until the sources have been read once.
	complete bool
	members  map[key]*member
	// gone are the sources that went lately. They hold no credentials.
	gone []*spec
	// byTarget has the remote sources, oldest first, and then the unserved and those that are gone.
	byTarget map[string][]*spec
}

// New returns a Fleet that has only the local cluster, until it runs. Its work ends with ctx.
func New(ctx context.Context, config Config) (*Fleet, error) {
	return newFleet(ctx, config, func(ctx context.Context, config upstream.Config) (Upstream, error) { return upstream.New(ctx, config) })
}

func newFleet(ctx context.Context, config Config, newUpstream upstreamMaker) (_ *Fleet, err error) {
	if config.Folder != "" {
		if _, err := os.ReadDir(config.Folder); err != nil {
			return nil, fmt.Errorf("--clusters-dir: %w", err)
		}
	}
	if config.Enabled() {
		config.Shared.Findings.OwnName = LocalName
	}
	f := &Fleet{config: config, ctx: ctx, dir: filepath.Join(config.Shared.CacheDir, "clusters"), newUpstream: newUpstream, starts: newStartGate(config.MemoryIsShort), members: map[key]*member{}}
	f.current.Store(&table{complete: !config.Enabled()})
	if config.RefreshRecovered {
		f.refresher = newRefresher(config.Client, config.Metrics)
	}
	f.local, err = newUpstream(ctx, f.localConfig())
	return f, err
}

// Run runs the local cluster and follows the sources of the others, until the fleet's context ends.
func (f *Fleet) Run() error {
	tasks, ctx := errgroup.WithContext(f.ctx)
	tasks.Go(func() error { return f.local.Run(ctx) })
	tasks.Go(func() error { wait.Until(f.sweep, sweepInterval, ctx.Done()); return nil })
	if f.config.Namespace != "" {
		tasks.Go(func() error { return f.followSecrets(ctx) })
	}
	if f.config.ExamineInterval > 0 {
		tasks.Go(func() error { f.examineUnconnected(ctx); return nil })
	}
	if f.config.Folder != "" {
		tasks.Go(func() error { f.followFolder(ctx, f.config.Folder); return nil })
	}
	if err := tasks.Wait(); err != nil {
		return err
	}
	// The sessions are saving their snapshots.
	for _, m := range f.members {
		<-m.view().stopped
	}
	return nil
}

// Ready returns nil if the replica should get traffic. No remote cluster has a say.
func (f *Fleet) Ready() error {
	if err := f.local.Ready(); err != nil || f.current.Load().complete {
		return err
	}
	return errors.New("the fleet's clusters are not read yet")
}

// set makes the fleet follow specs.
func (f *Fleet) set(specs []spec) {
	f.mu.Lock()
	defer f.mu.Unlock()
	log, previous := klog.FromContext(f.ctx), f.current.Load()
	next := &table{plan: newPlan(specs, f.config.Local.Targets), complete: true, members: map[key]*member{}, byTarget: map[string][]*spec{}}
	for _, s := range next.remote {
		if f.members[s.key()] == nil {
			f.members[s.key()] = newMember()
		}
		next.members[s.key()] = f.members[s.key()]
		next.members[s.key()].update(log, s)
	}
	for _, s := range slices.Concat(previous.remote, previous.gone) {
		if next.members[s.key()] == nil && len(next.gone) < maxClusters && (s.gone.IsZero() || time.Since(s.gone) < goneMemory) {
			gone := *s
			gone.credentials, gone.gone = credentials{}, cmp.Or(s.gone, time.Now())
			next.gone = append(next.gone, &gone)
		}
	}
	for _, s := range slices.Concat(next.remote, next.unserved, next.gone) {
		if s.server != nil {
			next.byTarget[s.address.target] = append(next.byTarget[s.address.target], s)
		}
	}
	f.current.Store(next)
	for at, m := range f.members {
		if next.members[at] == nil {
			m.update(log, nil)
		}
	}

	if !previous.complete {
		f.adoptDirs(next.remote)
	}
	if !previous.complete || len(previous.remote) != len(next.remote) {
		log.Info("Read the fleet's clusters", "remote", len(next.remote))
	}
	f.config.Shared.Findings.SetUnusable(next.faults())
}

func (p plan) faults() []diagnose.UnusableCluster {
	faults := slices.Clone(p.conflicts)
	for _, s := range p.unusable {
		faults = append(faults, diagnose.UnusableCluster{Name: s.name, Source: s.source, Problem: printable.Short(s.problem, maxText)})
	}
	for _, c := range p.remote {
		if c.distrust != "" {
			faults = append(faults, diagnose.UnusableCluster{Name: c.name, Source: c.source, Problem: printable.Short(c.distrust, maxText)})
		}
	}
	return faults
}

// sweep drops idle and removed clusters.
func (f *Fleet) sweep() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for at, m := range f.members {
		m.dropIfIdle(klog.FromContext(f.ctx), f.config.IdleTimeout)
		if view := m.view(); view.cluster == nil {
			select {
			case <-view.stopped:
				f.deleteDir(f.dirOf(at))
				delete(f.members, at)
			default:
			}
		}
	}
}

// EndWatches ends the watches that are being forwarded to any cluster.
func (f *Fleet) EndWatches() {
	f.local.EndWatches()
	for _, m := range f.current.Load().members {
		if session := m.view().session; session != nil {
			session.upstream.EndWatches()
		}
	}
}
