package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/internal/printable"
	"breakwater.dev/breakwater/internal/source"
)

// sweepInterval is how often idle and removed clusters are looked for.
const sweepInterval = time.Second

// Upstream stands in front of one API server.
type Upstream interface {
	http.Handler
	EndWatches()
	// State is Starting or Serving.
	State() fleetstatus.State
	// Describe fills in the schema's age, any trouble with it, what is withheld and the worst finding.
	Describe(*fleetstatus.Cluster)
	ListReports() []source.ListReport
}

// Remote is an Upstream that the fleet starts and stops. It must forward requests before it runs.
type Remote interface {
	Upstream
	// Suspend makes requests stop waiting for documents, until Run.
	Suspend(cause error)
	// Run follows the API server until ctx ends.
	Run(ctx context.Context) error
}

// Connection is what a Remote is made of.
type Connection struct {
	Name   string
	Source Source
	// Dir is the cluster's own folder, which may not exist yet.
	Dir string
	// Account is for Breakwater's own reads. Its credentials are inside its Transport, and follow the Secret.
	Account *rest.Config
	// Callers carries a request with its caller's credentials and no others.
	Callers http.RoundTripper
	Metrics prometheus.Registerer
}

// Unusable is a source that its clients cannot use through Breakwater.
type Unusable struct {
	Name    string
	Source  Source
	Problem string
}

// Config is what a Fleet needs.
type Config struct {
	// Local is the cluster of --kubeconfig. It serves tunnels to LocalTargets, and requests that come by no tunnel.
	Local        Upstream
	LocalAccount *rest.Config
	LocalTargets []string

	Certificates func() Certificates
	ProxyPort    uint16
	// Dir holds a folder for each cluster. The fleet deletes those of clusters that are gone.
	Dir         string
	IdleTimeout time.Duration

	// Open makes no request. What it starts ends with ctx.
	Open func(ctx context.Context, connection Connection) (Remote, error)
	// OnUnusable is given the whole list after each change to the sources.
	OnUnusable func([]Unusable)
}

// Fleet is the handler of a front for many clusters. It is also a prometheus.Gatherer of their metrics.
type Fleet struct {
	config Config
	// ctx ends every session.
	ctx     context.Context
	current atomic.Pointer[table]
	starts  startGate

	// mu orders the changes to the table, and guards members.
	mu sync.Mutex
	// members keeps a removed one until its session has stopped, since the cluster may come back before that.
	members map[address]*member
}

// table is the fleet at one moment. It is never changed once stored.
type table struct {
	plan
	// complete is false until the sources have been read once.
	complete bool
	members  []*member
	// byTarget has the longest prefix first.
	byTarget map[string][]*member
}

// New returns a Fleet of the local cluster alone. Its work ends with ctx.
func New(ctx context.Context, config Config) *Fleet {
	f := &Fleet{config: config, ctx: ctx, starts: newStartGate(), members: map[address]*member{}}
	f.current.Store(&table{})
	return f
}

// Ready reports whether the sources have been read. It depends on no remote cluster.
func (f *Fleet) Ready() bool { return f.current.Load().complete }

// set makes the fleet follow specs.
func (f *Fleet) set(specs []spec) {
	f.mu.Lock()
	defer f.mu.Unlock()
	log, previous := klog.FromContext(f.ctx), f.current.Load()
	next := &table{plan: newPlan(specs, f.config.LocalTargets, f.localRoute()), complete: true, byTarget: map[string][]*member{}}

	gone := maps.Clone(f.members)
	for _, c := range next.remote {
		if f.members[c.address] == nil {
			f.members[c.address] = newMember(c.address)
		}
		m := f.members[c.address]
		m.update(log, c)
		delete(gone, c.address)
		next.members, next.byTarget[c.address.target] = append(next.members, m), append(next.byTarget[c.address.target], m)
	}
	for _, members := range next.byTarget {
		slices.SortFunc(members, func(a, b *member) int { return len(b.address.prefix) - len(a.address.prefix) })
	}
	f.current.Store(next)
	for _, m := range gone {
		m.update(log, nil)
	}

	if !previous.complete {
		f.deleteUnknownDirs()
	}
	if !previous.complete || len(previous.remote) != len(next.remote) {
		log.Info("Read the fleet's clusters", "remote", len(next.remote))
	}
	f.config.OnUnusable(next.faults())
}

// localRoute reads the CA's file each time, since it is rotated. If that fails, the route trusts no one.
func (f *Fleet) localRoute() route {
	config := rest.AnonymousClientConfig(f.config.LocalAccount)
	if rest.LoadTLSFiles(config) == nil {
		if r, err := routeOf(config, &url.URL{}); err == nil {
			return r
		}
	}
	return route{ca: "unreadable"}
}

func (p plan) faults() []Unusable {
	var faults []Unusable
	for _, s := range p.unusable {
		faults = append(faults, Unusable{s.name, s.source, printable.Short(s.problem, maxText)})
	}
	for _, c := range p.remote {
		if c.distrust != "" {
			faults = append(faults, Unusable{c.name, c.source, printable.Short(c.distrust, maxText)})
		}
	}
	return faults
}

// Run drops idle and removed clusters. When the fleet's context ends, it waits for every session to stop.
func (f *Fleet) Run() {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for f.ctx.Err() == nil {
		select {
		case <-ticker.C:
			f.sweep()
		case <-f.ctx.Done():
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.members {
		<-m.view().stopped
	}
}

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
	f.config.Local.EndWatches()
	for _, m := range f.current.Load().members {
		if session := m.view().session; session != nil {
			session.upstream.EndWatches()
		}
	}
}

const dirNameBytes = 16

func (f *Fleet) dirOf(at address) string {
	sum := sha256.Sum256([]byte(at.target + at.prefix))
	return filepath.Join(f.config.Dir, hex.EncodeToString(sum[:dirNameBytes]))
}

// deleteUnknownDirs deletes the folders of clusters that went while Breakwater was not running.
func (f *Fleet) deleteUnknownDirs() {
	known := map[string]bool{}
	for at := range f.members {
		known[f.dirOf(at)] = true
	}
	entries, _ := os.ReadDir(f.config.Dir) // There is none before the first snapshot.
	for _, entry := range entries {
		// The user may keep other things there, such as the kubeconfigs.
		sum, err := hex.DecodeString(entry.Name())
		if dir := filepath.Join(f.config.Dir, entry.Name()); err == nil && len(sum) == dirNameBytes && entry.IsDir() && !known[dir] {
			f.deleteDir(dir)
		}
	}
}

func (f *Fleet) deleteDir(dir string) {
	if err := os.RemoveAll(dir); err != nil {
		klog.FromContext(f.ctx).Error(err, "Cannot delete the snapshot of a cluster that is gone")
	}
}
