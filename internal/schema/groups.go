package schema

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	kube "k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

const (
	corePath = "api/v1"
	// A source that fails is tried again after a pause that doubles between these.
	shortestRetry, longestRetry = time.Second, 20 * time.Second
)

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

// target says what upstream has for one path in the v3 index.
type target struct {
	path string
	// gv is empty for a path such as "version" or "apis/apps".
	gv     kube.GroupVersion
	origin source.Origin
	// hash is in upstream's index. It is empty if the index has yet to list the path.
	hash  string
	kinds map[string]string
	down  bool
	// contested says that a CRD claims gv too, so upstream answers with either's document.
	contested bool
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

// targets lists the sources that the document should have.
func (g *groupSources) targets(view *discovery.View, index *index) map[string]target {
	core := target{path: corePath, gv: kube.GroupVersion{Version: "v1"}, origin: source.BuiltIn, hash: index.hashes[corePath]}
	targets := map[string]target{corePath: core}
	groupOrigins := map[string]source.Origin{}
	for gv, version := range view.Versions {
		t := target{gv: gv, origin: g.cluster.Origin(gv), kinds: version.Kinds, down: version.Stale}
		if t.origin == source.CRD {
			continue
		}
		t.path = "apis/" + gv.String()
		t.hash = index.hashes[t.path]
		if t.hash == "" && len(t.kinds) == 0 && !t.down {
			continue
		}
		for plural := range t.kinds {
			t.contested = t.contested || t.origin == source.Aggregated && g.cluster.CRDs.Get(plural+"."+gv.Group) != nil
		}
		targets[t.path] = t
		if groupOrigins[gv.Group] != source.BuiltIn {
			groupOrigins[gv.Group] = t.origin
		}
	}
	for _, path := range index.others {
		// Any backend may list these too, and the index then alternates. The server's own change only with its release.
		t := target{path: path, origin: source.BuiltIn, hash: core.hash}
		if group, grouped := strings.CutPrefix(path, "apis/"); grouped {
			t.origin = groupOrigins[group]
		}
		if t.origin != "" {
			targets[path] = t
		}
	}
	return targets
}

// reconcile starts a fetch for each source that is out of date, and waits for
// those that are worth it. It fails if a built-in API is left without a schema:
// an open one would make clients compute wrong patches.
func (g *groupSources) reconcile(view *discovery.View, index *index, first bool) error {
	for _, awaited := range g.start(g.targets(view, index)) {
		if err := g.await(awaited, first); err != nil {
			return err
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for path, s := range g.byPath {
		switch {
		case s.part.fragment != nil, s.target.gv.Empty():
		case s.target.origin == source.BuiltIn:
			return fmt.Errorf("no schema for %s: %w", path, s.failure)
		case len(s.target.kinds) > 0:
			g.fail(s, s.target, source.MissingSchema, errNoSchemaYet)
		}
	}
	return nil
}

type awaitedFetch struct {
	*fetch
	essential bool
}

func (g *groupSources) start(targets map[string]target) (awaited []awaitedFetch) {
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
	for path, t := range targets {
		s := g.byPath[path]
		if s == nil {
			s = &groupSource{target: target{path: path, gv: t.gv, origin: t.origin, kinds: t.kinds, down: true}}
			g.byPath[path] = s
		}
		if t.down {
			s.target.down = true
		} else if changed := s.differsFrom(t); s.fetch == nil && (changed || s.failure != nil && time.Now().After(s.retryAt)) {
			s.fetch = &fetch{started: time.Now(), done: make(chan struct{}), retry: !changed}
			s.target = t
			go g.refresh(s, s.fetch, t, s.document, s.other)
		}
		if s.fetch != nil {
			essential := t.origin == source.BuiltIn && !t.gv.Empty()
			if essential || !s.fetch.retry {
				awaited = append(awaited, awaitedFetch{fetch: s.fetch, essential: essential && s.part.fragment == nil})
			}
		}
	}
	return awaited
}

// differsFrom reports whether upstream may have another document than when s was last fetched.
func (s *groupSource) differsFrom(t target) bool {
	held := t.hash == "" || t.hash == s.target.hash || t.hash == s.other || s.document != nil && t.hash == s.document.hash
	return !held || s.target.down || s.target.contested != t.contested || !maps.Equal(s.target.kinds, t.kinds)
}

// await gives a backend that hangs only a little of a request's time. The first
// round is more patient, since its fetches compete with all the builds.
func (g *groupSources) await(f awaitedFetch, first bool) error {
	var impatient <-chan time.Time
	if !f.essential {
		patience := reply.Patience
		if first {
			patience = 2 * reply.Patience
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
	s.backoff = min(max(2*s.backoff, shortestRetry), longestRetry)
	s.retryAt = time.Now().Add(wait.Jitter(s.backoff, 0.2))
	if t.gv.Empty() || t.origin == source.BuiltIn && s.part.fragment == nil {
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
