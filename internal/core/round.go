package core

import (
	"cmp"
	"context"
	"time"

	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/discovery"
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
