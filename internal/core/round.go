package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

const (
	// indexPatience is short because the API server locks its v3 index while it
	// rebuilds a CRD group, which is just when agents ask for v2.
	indexPatience = 250 * time.Millisecond
	// watchLag is how long a CRD that discovery lists may take to arrive by the watch before the CRDs are listed.
	watchLag      = 250 * time.Millisecond
	relistTimeout = 10 * time.Second
	// The first round has no earlier schema to serve meanwhile, so it lets a backend's fetch run out.
	// A limited account must fetch hundreds of CRD groups in that time.
	firstPatience, limitedFirstPatience = backendTimeout + reply.Patience, 30 * time.Second
)

// round is one attempt to bring the v2 document up to a confirmed view. It waits for nothing
// that comes after it began, so a flood of CRDs starves no reader.
type round struct {
	view *discovery.View
	// asOf is the check that confirmed view.
	asOf, began moment
}

// publishedSchema is the outcome of the rounds so far.
type publishedSchema struct {
	// assembled is nil until a round is complete.
	*assembled
	view *discovery.View
	asOf moment
	// err is why a later round, for errAsOf, is stuck.
	err     error
	errAsOf moment
}

func (p *plan) decideRound(o *observed) {
	p.round = o.round
	if o.assembling {
		return
	}
	latest := o.schema.asOf
	if o.schema.err != nil {
		latest = o.schema.errAsOf
	}
	// A round that is stuck gives way to a newer one, so that each request learns of the failure.
	if (o.round == nil || o.round.asOf == o.schema.errAsOf) && !latest.covers(o.view.confirmed) {
		p.round = &round{view: o.view.value, asOf: o.view.confirmed, began: p.now}
	}
	if p.round == nil {
		return
	}
	for _, step := range []func(*observed) (bool, error){p.hasInputs, p.hasGroups, p.hasCRDs} {
		var done bool
		if done, p.roundErr = step(o); !done {
			return
		}
	}
	p.completeRound = true
}

func (p *plan) hasInputs(o *observed) (bool, error) {
	if o.index.value == nil {
		return false, o.index.err
	}
	// The version is only a label in the document, so a failure to read it holds nothing up.
	if o.origins == nil || o.version.finished.isZero() {
		return false, nil
	}
	r := p.round
	indexOnItsWay := o.followsIndex && o.index.wanted.covers(r.asOf) && !o.index.finished.covers(r.asOf) && o.index.err == nil
	return !indexOnItsWay || p.reached(r.asOf.at.Add(indexPatience)), nil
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
		if p.round.began.at.Before(since) {
			since = p.round.began.at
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

// hasCRDs waits for the builds that were due when the round began, and for every CRD that its view lists.
func (p *plan) hasCRDs(o *observed) (bool, error) {
	r := p.round
	if o.origins.Limited {
		return true, nil
	}
	for name := range o.unbuilt {
		if r.began.covers(o.crds.rows[name].unbuiltSince()) {
			return false, nil
		}
	}
	if r.view == o.coveredView {
		return true, nil
	}
	undelivered := false
	for gv, version := range r.view.Versions {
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
	if !undelivered || o.relist.confirmed.covers(r.began) {
		return true, nil
	}
	if !p.reached(r.began.at.Add(watchLag)) {
		return false, nil
	}
	p.relistCRDs = !o.relist.running && p.reached(o.relist.retryAt)
	if o.relist.err != nil {
		return false, fmt.Errorf("reading a CRD that discovery lists: %w", o.relist.err)
	}
	return false, nil
}

// advanceRound publishes a complete round, once its document has been assembled beside the loop.
func (c *Core) advanceRound(ctx context.Context, p *plan, now moment) {
	o, r := c.observed, p.round
	o.round = r
	if p.relistCRDs {
		o.relist.start(now)
		spawn(c, func() (struct{}, error) {
			ctx, cancel := context.WithTimeout(ctx, relistTimeout)
			defer cancel()
			return struct{}{}, c.config.API.RelistCRDs(ctx)
		}, func(o *observed, now moment, _ struct{}, err error) { o.relist.finish(now, err, checkPace) })
	}
	if p.roundErr != nil {
		o.schema.err, o.schema.errAsOf = p.roundErr, r.asOf
	}
	if !p.completeRound {
		return
	}
	o.coveredView = r.view
	c.lastUpstreamV2.Store(nil)
	if o.schema.assembled != nil && o.schema.revision == o.revision {
		if o.roundEnded(r, o.schema.assembled, nil); !r.asOf.covers(o.view.confirmed) {
			c.report(func(*observed, moment) {}) // The next round can begin.
		}
		return
	}
	o.assembling = true
	input := sources{
		revision: o.revision, serverVersion: cmp.Or(o.version.value, "unversioned"), limited: o.origins.Limited,
		crds: o.crds.share(), groups: o.groups.share(),
	}
	crdDocuments := o.crdDocuments.share()
	spawn(c, func() (*assembled, error) { return c.assemble(ctx, input, crdDocuments) }, func(o *observed, _ moment, a *assembled, err error) {
		if err == nil && o.schema.assembled == nil {
			klog.FromContext(ctx).Info("Built the OpenAPI v2 document", "sources", len(a.statuses), "took", time.Since(r.began.at).Round(time.Millisecond))
		}
		o.roundEnded(r, a, err)
	})
}

func (o *observed) roundEnded(r *round, a *assembled, err error) {
	o.round, o.assembling = nil, false
	if err != nil {
		o.schema.err, o.schema.errAsOf = err, r.asOf
		return
	}
	o.schema = publishedSchema{assembled: a, view: r.view, asOf: r.asOf}
}
