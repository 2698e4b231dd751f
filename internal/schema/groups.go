package schema

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

// A source that fails is tried again after a pause that grows between these.
const shortestRetry, longestRetry = time.Second, 45 * time.Second

// firstPatience outlasts backendTimeout, and lets a limited account fetch hundreds of CRD groups.
const firstPatience = 15 * time.Second

// groupSources holds the sources that come from upstream's v3 documents: all but the CRDs.
type groupSources struct {
	ctx      context.Context
	cluster  *cluster.Cluster
	metrics  *metrics
	builders chan struct{}
	// generation moves whenever parts would return something else.
	generation atomic.Uint64

	mu     sync.Mutex
	byPath map[string]*groupSource
}

type groupSource struct {
	// target is what the last fetch was for.
	target   target
	document *v3Document
	// other is the hash of the document that upstream alternates with ours.
	other string
	part  part

	fetch   *fetch
	failure error
	backoff time.Duration
	retryAt time.Time
}

type fetch struct {
	started time.Time
	done    chan struct{}
	// retry says that the last fetch failed, so no one should wait for this one.
	retry bool
	// needed says that no document can go out without it, since there is no earlier schema and no stand-in.
	needed bool
	// arrived is set once the document has come, and only local work is left.
	arrived atomic.Bool
}

func newGroupSources(ctx context.Context, c *cluster.Cluster, m *metrics) *groupSources {
	return &groupSources{ctx: ctx, cluster: c, metrics: m, builders: make(chan struct{}, runtime.GOMAXPROCS(0)), byPath: map[string]*groupSource{}}
}

// followIndex reports whether a schema can change while upstream runs. Built-in ones cannot.
func (g *groupSources) followIndex() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range g.byPath {
		if s.target.origin == source.Aggregated {
			return true
		}
	}
	return false
}

// reconcile starts a fetch for each source that is out of date, and waits for
// those that are worth it. It fails if a built-in API is left without a schema.
func (g *groupSources) reconcile(view *discovery.View, index *index, first bool) error {
	targets := g.targets(view, index)
	g.dropAllBut(targets)
	// The built-in APIs go first, since a backend that hangs stalls all of upstream's /openapi/v3.
	for _, essential := range []bool{true, false} {
		for _, running := range g.start(targets, essential) {
			if err := g.await(running, first); err != nil {
				return err
			}
		}
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	for path, s := range g.byPath {
		switch {
		case s.part.fragment != nil, s.target.gv.Empty():
		case s.target.essential():
			return fmt.Errorf("no schema for %s: %w", path, cmp.Or(s.failure, errNoSchemaYet))
		case len(s.target.kinds) > 0:
			g.fail(s, s.target, source.MissingSchema, errNoSchemaYet)
		}
	}
	return nil
}

func (g *groupSources) dropAllBut(targets map[string]target) {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.byPath, func(path string, s *groupSource) bool {
		t, wanted := targets[path]
		gone := !wanted || t.origin != s.target.origin
		if gone {
			g.generation.Add(1)
		}
		return gone
	})
}

// start returns the fetches to wait for, among the targets that are essential or else among the rest.
func (g *groupSources) start(targets map[string]target, essential bool) (awaited []*fetch) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for path, t := range targets {
		if t.essential() != essential {
			continue
		}
		s := g.byPath[path]
		if s == nil {
			s = &groupSource{target: t}
			s.target.down = true // So that it is fetched as soon as it is up.
			g.byPath[path] = s
		}
		if t.down {
			s.target.down = true
		} else if changed := s.differsFrom(t); s.fetch == nil && (changed || s.failure != nil && time.Now().After(s.retryAt)) {
			s.fetch = &fetch{started: time.Now(), done: make(chan struct{}), retry: !changed}
			s.fetch.needed = essential && s.part.fragment == nil
			s.target = t
			go g.refresh(s, s.fetch, t, s.document, s.other)
		}
		if s.fetch != nil && (s.fetch.needed || !s.fetch.retry) {
			awaited = append(awaited, s.fetch)
		}
	}
	return awaited
}

// differsFrom reports whether upstream may have another document than when s was last fetched.
func (s *groupSource) differsFrom(t target) bool {
	held := t.hash == "" || t.hash == s.target.hash || t.hash == s.other || s.document != nil && t.hash == s.document.hash
	return !held || s.target.down || s.target.contested != t.contested || !maps.Equal(s.target.kinds, t.kinds)
}

// await gives a source that hangs only a little of a request's time. The first
// round lets the fetch run out, since it has no earlier schema to serve meanwhile.
func (g *groupSources) await(f *fetch, first bool) error {
	var impatient <-chan time.Time
	if !f.needed {
		patience := reply.Patience
		if first {
			patience = firstPatience
		}
		impatient = time.After(patience - time.Since(f.started))
	}
	select {
	case <-f.done:
	case <-impatient:
		// What has arrived is being built, which is worth waiting for.
		if f.arrived.Load() {
			<-f.done
		}
	case <-g.ctx.Done():
		return context.Cause(g.ctx)
	}
	return nil
}

// fail records why a source has no current schema, and finds a stand-in. The caller holds the lock.
func (g *groupSources) fail(s *groupSource, t target, cause source.Cause, err error) {
	s.failure = err
	s.backoff = min(max(3*s.backoff, shortestRetry), longestRetry)
	s.retryAt = time.Now().Add(wait.Jitter(s.backoff, 0.2))
	if t.gv.Empty() || t.essential() && s.part.fragment == nil {
		return
	}
	p := part{gv: t.gv, origin: t.origin, built: time.Now()}
	p.problem = &source.Note{GroupVersion: t.gv, State: source.Repaired, Cause: cause, Detail: err.Error()}
	p.standIn(s.part, slices.Sorted(maps.Values(t.kinds)))
	s.part = p
	g.generation.Add(1)
}

func (g *groupSources) parts() (parts []part) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range g.byPath {
		if s.part.fragment != nil {
			parts = append(parts, s.part)
		}
	}
	return parts
}

// document returns the v3 document that is held for a path, or nil.
func (g *groupSources) document(path string) *v3Document {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s := g.byPath[path]; s != nil {
		return s.document
	}
	return nil
}

// documents returns the v3 documents that are held, by path.
func (g *groupSources) documents() map[string]*v3Document {
	g.mu.Lock()
	defer g.mu.Unlock()
	documents := make(map[string]*v3Document, len(g.byPath))
	for path, s := range g.byPath {
		if s.document != nil {
			documents[path] = s.document
		}
	}
	return documents
}
