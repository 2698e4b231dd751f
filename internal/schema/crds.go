package schema

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	kube "k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

// crdSources holds the fragments of the established CRDs.
type crdSources struct {
	metrics *metrics
	// builders has a slot for each core. The watch waits for one, so few schemas are in memory at once.
	builders chan struct{}
	// generation moves whenever parts would return something else.
	generation atomic.Uint64
	// following is set after the first list, when an event means a recent change.
	following atomic.Bool

	mu       sync.Mutex
	byName   map[string]*crdSource
	building map[*crdBuild]bool
	builds   int
	// changed says when the CRDs of a group/version last changed, for upstream's v3 lags behind that.
	changed map[kube.GroupVersion]time.Time
}

type crdSource struct {
	summary *cluster.CRD
	// latest is the build of summary's spec, or nil if the source was restored.
	latest *crdBuild
	// parts come from the build numbered installed.
	parts     []part
	installed int
}

// crdBuild is one build of a source. Builds are numbered, since they may end out of order.
type crdBuild struct {
	source *crdSource
	number int
	done   chan struct{}
}

type crdVersion struct{ name, version string }

func newCRDSources(m *metrics) *crdSources {
	return &crdSources{
		metrics: m, builders: make(chan struct{}, runtime.GOMAXPROCS(0)),
		byName: map[string]*crdSource{}, building: map[*crdBuild]bool{}, changed: map[kube.GroupVersion]time.Time{},
	}
}

func (c *crdSources) handle(event cluster.CRDEvent) {
	build := c.admit(event)
	if build == nil {
		return
	}
	c.builders <- struct{}{}
	go func() {
		defer func() { <-c.builders }()
		c.install(build, c.build(event.Whole))
	}()
}

// admit records an event, and returns a build to run if the schema may have changed.
func (c *crdSources) admit(event cluster.CRDEvent) *crdBuild {
	c.mu.Lock()
	defer c.mu.Unlock()
	crd := event.Summary
	known := c.byName[crd.Name]
	if event.Whole == nil || !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
		if known != nil {
			delete(c.byName, crd.Name)
			c.generation.Add(1)
		}
		return nil
	}
	// The generation moves only with the spec, so a status or an annotation costs nothing.
	if known != nil && known.summary.UID == crd.UID && known.summary.Generation == crd.Generation {
		known.summary = crd
		return nil
	}

	maps.DeleteFunc(c.changed, func(_ kube.GroupVersion, at time.Time) bool { return time.Since(at) > v3Lag })
	if c.following.Load() || time.Since(crd.CreationTimestamp.Time) < v3Lag {
		for _, version := range crd.Spec.Versions {
			c.changed[kube.GroupVersion{Group: crd.Spec.Group, Version: version.Name}] = time.Now()
		}
	}
	if known == nil {
		known = &crdSource{}
		c.byName[crd.Name] = known
	}
	c.builds++
	known.summary, known.latest = crd, &crdBuild{source: known, number: c.builds, done: make(chan struct{})}
	c.building[known.latest] = true
	return known.latest
}

// build returns a part for each served version. One that failed has a problem and no fragment.
func (c *crdSources) build(crd *cluster.CRD) (parts []part) {
	for _, version := range crd.Spec.Versions {
		if !version.Served {
			continue
		}
		p := part{gv: kube.GroupVersion{Group: crd.Spec.Group, Version: version.Name}, origin: source.CRD, resource: crd.Spec.Names.Plural, built: time.Now()}
		var err error
		p.fragment, err = c.metrics.timeBuild(source.CRD, func() (*openapi.Fragment, error) { return openapi.FromCRD(crd, version.Name) })
		if err != nil {
			p.problem = &source.Note{GroupVersion: p.gv, Resource: p.resource, State: source.Repaired, Cause: source.InvalidSchema, Detail: err.Error()}
		}
		parts = append(parts, p)
	}
	return parts
}

func (c *crdSources) install(build *crdBuild, parts []part) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(build.done)
	delete(c.building, build)
	known := build.source
	if known.installed > build.number {
		return
	}
	var usable []part
	for _, p := range parts {
		if p.fragment == nil {
			var earlier part
			if i := slices.IndexFunc(known.parts, func(old part) bool { return old.gv == p.gv }); i >= 0 {
				earlier = known.parts[i]
			}
			p.standIn(earlier, []string{known.summary.Spec.Names.Kind})
		}
		if p.fragment != nil {
			usable = append(usable, p)
		}
	}
	known.parts, known.installed = usable, build.number
	c.generation.Add(1)
}

// awaitBuilds waits for the builds that have begun, and not for later ones: a flood of CRDs must not starve readers.
func (c *crdSources) awaitBuilds(ctx context.Context) error {
	c.mu.Lock()
	builds := slices.Collect(maps.Keys(c.building))
	c.mu.Unlock()
	for _, build := range builds {
		select {
		case <-build.done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// has reports whether a CRD version has a fragment, or will once its build ends.
func (c *crdSources) has(v crdVersion) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.byName[v.name]
	return known != nil && apihelpers.HasServedCRDVersion(known.summary, v.version)
}

func (c *crdSources) parts() (parts []part) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, known := range c.byName {
		parts = append(parts, known.parts...)
	}
	return parts
}

// changedAt returns when a CRD in gv last changed, or zero if that was long ago.
func (c *crdSources) changedAt(gv kube.GroupVersion) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed[gv]
}

// standIn gives a part that has a problem the earlier part's fragment, or else an open one for kinds.
func (p *part) standIn(earlier part, kinds []string) {
	note := *p.problem
	if earlier.fragment != nil && !earlier.open {
		p.fragment, p.built = earlier.fragment, earlier.built
		note.Detail = "its last good schema is served: " + note.Detail
	} else {
		p.fragment, _ = openapi.Open(p.gv, kinds) // It has nothing in it for a parser to refuse.
		p.open = true
		note.Detail = "an open schema is served: " + note.Detail
	}
	p.problem = &note
}
