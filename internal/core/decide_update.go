package core

import (
	"errors"
	"fmt"
	"time"

	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

func (p *plan) decideUpdate(o *observed) {
	p.update = o.update
	if o.assembling {
		return
	}
	latest := o.schema.asOf
	if o.schema.err != nil {
		latest = o.schema.errAsOf
	}
	// An update that is stuck gives way to a newer one, so that each request learns of the failure.
	if (o.update == nil || o.update.asOf == o.schema.errAsOf) && !latest.notBefore(o.catalog.confirmed) {
		p.update = &schemaUpdate{catalog: o.catalog.value, asOf: o.catalog.confirmed, began: p.now}
	}
	if p.update == nil {
		return
	}
	for _, step := range []func(*observed) (bool, error){p.hasInputs, p.hasGroups, p.hasCRDs} {
		var done bool
		if done, p.updateErr = step(o); !done {
			return
		}
	}
	p.completeUpdate = true
}

func (p *plan) hasInputs(o *observed) (bool, error) {
	if o.index.value == nil {
		return false, o.index.err
	}
	// The version is only a label in the document, so a failure to read it holds nothing up.
	if o.origins == nil || o.version.finished.isZero() {
		return false, nil
	}
	u := p.update
	indexOnItsWay := o.followsIndex && o.index.wanted.notBefore(u.asOf) && !o.index.finished.notBefore(u.asOf) && o.index.err == nil
	return !indexOnItsWay || p.reached(u.asOf.at.Add(indexPatience)), nil
}

// hasGroups gives a source that hangs, or that takes long to build, only a little of a request's time.
func (p *plan) hasGroups(o *observed) (bool, error) {
	patience := reply.Patience
	if o.schema.assembled == nil {
		if patience = firstPatience; o.origins.Limited {
			patience = limitedFirstPatience
		}
	}
	done := true
	var awaited []*groupSource
	var builtInsAt time.Time
	for path, s := range o.groups.rows {
		if s.target.essential() && o.schema.assembled == nil {
			builtInsAt = later(builtInsAt, s.built)
		}
		switch {
		case s.target.essential() && s.fragment == nil:
			// In the middle of an upgrade, discovery may come from a server that has an API and v3 from one that lacks it.
			if errors.Is(s.err, errNotIndexed) && s.target.hash == "" {
				continue
			}
			if done = false; s.err != nil || !s.pending() {
				_, err := s.problem()
				return false, fmt.Errorf("no schema for %s: %w", path, err)
			}
		case s.target.down || s.err != nil || !s.pending():
		default:
			awaited = append(awaited, s)
		}
	}
	// The others start only after the built-in APIs, so their time counts from then.
	for _, s := range awaited {
		since := s.wanted.at
		if p.update.began.at.Before(since) {
			since = p.update.began.at
		}
		done = done && p.reached(later(since, builtInsAt).Add(patience))
	}
	return done, nil
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// hasCRDs waits for the builds that were due when the update began, and for every CRD that its catalog lists.
func (p *plan) hasCRDs(o *observed) (bool, error) {
	u := p.update
	if o.origins.Limited {
		return true, nil
	}
	for name := range o.unbuilt {
		if u.began.notBefore(o.crds.rows[name].unbuiltSince()) {
			return false, nil
		}
	}
	if u.catalog == o.coveredCatalog {
		return true, nil
	}
	undelivered := false
	for gv, version := range u.catalog.Versions {
		if o.origins.Of(gv) != source.CRD {
			continue
		}
		for plural := range version.Kinds {
			name := plural + "." + gv.Group
			if s := o.crds.rows[name]; s != nil && !s.versions[gv.Version].built.IsZero() {
				continue
			}
			if o.unbuilt[name] {
				return false, nil
			}
			undelivered = true
		}
	}
	// The watch is behind or broken, or the CRD has just gone. After a list, whatever is still missing does not exist.
	if !undelivered || o.relist.confirmed.notBefore(u.began) {
		return true, nil
	}
	if !p.reached(u.began.at.Add(watchLag)) {
		return false, nil
	}
	p.relistCRDs = !o.relist.running && p.reached(o.relist.retryAt)
	if o.relist.err != nil {
		return false, fmt.Errorf("reading a CRD that discovery lists: %w", o.relist.err)
	}
	return false, nil
}
