package core

import (
	"cmp"
	"slices"
	"time"

	"breakwater.dev/breakwater/internal/discovery"
)

// plan is what one pass should do.
type plan struct {
	watch                                  bool
	checkCatalog, checkIndex, checkVersion bool
	fetchDocuments, forgetDocuments        []discovery.Key

	buildCRDs, fetchGroups               []string
	fetchCRDDocuments, buildCRDDocuments []string

	// update is the one that is under way after this pass, or that this pass completes.
	update     *schemaUpdate
	relistCRDs bool
	// updateErr is why the update cannot be completed for now.
	updateErr error
	// completeUpdate says that the update has all that it was waiting for.
	completeUpdate bool

	// wakeAt is when the next thing becomes due with no event, or zero.
	wakeAt time.Time

	now timestamp
}

// decide changes nothing, and depends on nothing but its arguments.
func decide(o *observed, now timestamp) *plan {
	p := &plan{now: now}
	p.checkCatalog = p.isDue(&o.catalog.check, o.options.PollAPIs)
	p.decideDocuments(o)
	if !o.schemaWanted {
		return p
	}
	p.watch = !o.watching
	p.checkIndex = p.isDue(&o.index.check, o.options.PollRest)
	p.checkVersion = p.isDue(&o.version.check, o.options.PollRest)
	p.decideCRDs(o)
	p.decideGroups(o)
	p.decideCRDDocuments(o)
	p.decideUpdate(o)
	return p
}

// reached reports whether a time has come. If not, it asks for a pass at that time.
func (p *plan) reached(at time.Time) bool {
	if !p.now.at.Before(at) {
		return true
	}
	if p.wakeAt.IsZero() || at.Before(p.wakeAt) {
		p.wakeAt = at
	}
	return false
}

// onDemand is the interval of a check that runs only when it is asked for.
const onDemand = 0

// isDue reports whether a check should start. One that is polled is also tried again after a failure.
func (p *plan) isDue(c *check, interval time.Duration) bool {
	switch {
	case c.running:
		return false
	case c.pending(), interval != onDemand && c.err != nil:
		return p.reached(c.retryAt)
	}
	return interval != onDemand && p.reached(c.started.at.Add(interval))
}

func (p *plan) decideDocuments(o *observed) {
	for key, d := range o.documents.rows {
		switch {
		case d.running || d.pending():
			if p.isDue(&d.check, onDemand) && (d.waiting >= d.expected || p.reached(d.finishedAt.Add(min(d.took, longestGathering)))) {
				p.fetchDocuments = append(p.fetchDocuments, key)
			}
		case d.value == nil && p.reached(d.finishedAt.Add(emptyDocumentLife)):
			p.forgetDocuments = append(p.forgetDocuments, key)
		}
	}
}

func (p *plan) decideCRDs(o *observed) {
	for name := range o.unbuilt {
		if o.crds.rows[name].building.isZero() {
			p.buildCRDs = append(p.buildCRDs, name)
		}
	}
}

func (p *plan) decideGroups(o *observed) {
	var due []*groupSource
	room, builtInsFirst := maxGroupFetches, false
	for _, s := range o.groups.rows {
		if s.running {
			room--
		}
		// A backend that hangs stalls all of the API server's /openapi/v3, so the built-in APIs are fetched before any.
		builtInsFirst = builtInsFirst || s.target.essential() && s.fragment == nil && s.err == nil && s.pending()
		if !s.running && !s.target.down && (s.pending() || s.err != nil) && p.reached(s.retryAt) {
			due = append(due, s)
		}
	}
	// While one fetch after another fails, one at a time is tried, at the pace of the cluster's back-off.
	if o.groupFailures.inARow >= maxGroupFetches && len(due) > 0 {
		if room -= maxGroupFetches - 1; !p.reached(o.groupFailures.retryAt) {
			return
		}
	}
	slices.SortFunc(due, func(a, b *groupSource) int {
		return cmp.Or(a.started.at.Compare(b.started.at), cmp.Compare(a.target.path, b.target.path))
	})
	for _, s := range due {
		if len(p.fetchGroups) < room && (s.target.essential() || !builtInsFirst) {
			p.fetchGroups = append(p.fetchGroups, s.target.path)
		}
	}
}

func (p *plan) decideCRDDocuments(o *observed) {
	room := maxCRDDocumentBuilds
	for path, d := range o.crdDocuments.rows {
		if d.ownBuild.running {
			room--
		}
		if p.isDue(&d.check, onDemand) {
			p.fetchCRDDocuments = append(p.fetchCRDDocuments, path)
		}
		if !d.running || d.ownBuild.running {
			continue
		}
		changed := o.crdsChanged.rows[groupVersionAt(path)]
		if !d.isSettled(changed) && !d.hasOwnBuild(changed) && p.reached(later(d.overdueAt(), d.ownBuild.retryAt)) {
			p.buildCRDDocuments = append(p.buildCRDDocuments, path)
		}
	}
	slices.Sort(p.buildCRDDocuments)
	p.buildCRDDocuments = p.buildCRDDocuments[:min(room, len(p.buildCRDDocuments))]
}
