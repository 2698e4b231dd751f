package core

import (
	"cmp"
	"maps"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/source"
)

// facts is the part of what has been observed that requests read. A copy of it is immutable, once its tables are shared.
type facts struct {
	options Options

	catalog checked[*discovery.Catalog]
	// restoredCatalog holds what a snapshot remembers, until there is a catalog.
	restoredCatalog *discovery.Catalog
	// restored says that there was a snapshot with a schema.
	restored bool
	index    checked[*index]
	version  checked[string]
	// origins is nil until CRDs and APIServices have been listed.
	origins *cluster.Origins

	documents    table[discovery.Key, discoveryDocument]
	groups       table[string, groupSource]
	crdDocuments table[string, crdDocument]
	// crdsChanged says when the CRDs of a group/version last changed, since the API server's v3 lags behind that.
	crdsChanged table[schema.GroupVersion, timestamp]
	schema      publishedSchema
}

// observed is all that is known of one cluster. It is plain data, and only the loop touches it.
type observed struct {
	facts
	// schemaWanted is false only while [Options.LazySchema] holds.
	schemaWanted, watching bool
	// watchErr is the panic that ended the watches.
	watchErr error

	crds table[string, crdSource]
	// unbuilt names the CRDs whose latest spec has yet to be built.
	unbuilt       map[string]bool
	relist        check
	groupFailures failureStreak
	// targetsOutdated says that something has changed on which the list of groups depends.
	targetsOutdated bool
	// followsIndex says that there is a backend, whose schema can change while the API server runs.
	followsIndex bool
	// revision moves whenever the v2 document would be different.
	revision uint64

	update *schemaUpdate
	// coveredCatalog is the last catalog whose CRD kinds all had fragments.
	coveredCatalog *discovery.Catalog
	assembling     bool
}

func newObserved(options Options) *observed {
	options.PollAPIs, options.PollRest = cmp.Or(options.PollAPIs, defaultPoll), cmp.Or(options.PollRest, defaultPoll)
	return &observed{facts: facts{options: options, restoredCatalog: &discovery.Catalog{}}, schemaWanted: !options.LazySchema, unbuilt: map[string]bool{}}
}

// settle brings what is derived into line with a batch of events.
func (o *observed) settle(now timestamp) {
	if o.targetsOutdated && o.catalog.value != nil && o.index.value != nil && o.origins != nil {
		o.targetsOutdated = false
		o.retarget(targetsOf(o), now)
	}
}

func (o *observed) setOrigins(origins *cluster.Origins) {
	if o.origins != nil && o.origins.Limited == origins.Limited && maps.Equal(o.origins.Registered, origins.Registered) {
		return
	}
	o.origins, o.targetsOutdated, o.coveredCatalog = origins, true, nil
	o.revision++
}

// originOf guesses, until the watches have delivered, that a backend may serve any group.
func (f *facts) originOf(gv schema.GroupVersion) source.Origin {
	if f.origins == nil {
		return (&cluster.Origins{Limited: true}).Of(gv)
	}
	return f.origins.Of(gv)
}

// table is a map that can be handed to readers in constant time. Its rows are replaced and never changed,
// and the map itself is copied at the first write after it has been shared.
type table[K comparable, V any] struct {
	rows   map[K]*V
	shared bool
}

func (t *table[K, V]) share() map[K]*V {
	t.shared = true
	return t.rows
}

// update edits a copy of a row, which is the zero value if there is none.
func (t *table[K, V]) update(key K, edit func(*V)) {
	var row V
	if old := t.rows[key]; old != nil {
		row = *old
	}
	edit(&row)
	t.own()
	t.rows[key] = &row
}

func (t *table[K, V]) delete(key K) {
	if t.rows[key] != nil {
		t.own()
		delete(t.rows, key)
	}
}

func (t *table[K, V]) own() {
	if t.rows == nil {
		t.rows = map[K]*V{}
	} else if t.shared {
		t.rows = maps.Clone(t.rows)
	}
	t.shared = false
}
