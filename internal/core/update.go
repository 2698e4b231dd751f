package core

import (
	"cmp"
	"context"
	"time"

	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/discovery"
)

// schemaUpdate is one attempt to bring the v2 document into line with a confirmed catalog. It waits for nothing
// that comes after it began, so a flood of CRDs starves no reader.
type schemaUpdate struct {
	catalog *discovery.Catalog
	// asOf is the check that confirmed catalog.
	asOf, began timestamp
}

// publishedSchema is the outcome of the updates so far.
type publishedSchema struct {
	// assembled is nil until an update is complete.
	*assembled
	catalog *discovery.Catalog
	asOf    timestamp
	// err is why a later update, for errAsOf, is stuck.
	err     error
	errAsOf timestamp
}

// advanceUpdate publishes a complete update, once its document has been assembled beside the loop.
func (c *Core) advanceUpdate(ctx context.Context, p *plan, now timestamp) {
	o, u := c.observed, p.update
	o.update = u
	if p.relistCRDs {
		o.relist.start(now)
		spawn(c, func() (struct{}, error) {
			ctx, cancel := context.WithTimeout(ctx, relistTimeout)
			defer cancel()
			return struct{}{}, c.config.API.RelistCRDs(ctx)
		}, func(o *observed, now timestamp, _ struct{}, err error) { o.relist.finish(now, err, checkPace) })
	}
	if p.updateErr != nil {
		o.schema.err, o.schema.errAsOf = p.updateErr, u.asOf
	}
	if !p.completeUpdate {
		return
	}
	o.coveredCatalog = u.catalog
	c.lastUpstreamV2.Store(nil)
	if o.schema.assembled != nil && o.schema.revision == o.revision {
		if o.updateEnded(u, o.schema.assembled, nil); !u.asOf.notBefore(o.catalog.confirmed) {
			c.report(func(*observed, timestamp) {}) // The next update can begin.
		}
		return
	}
	o.assembling = true
	input := sources{
		revision: o.revision, serverVersion: cmp.Or(o.version.value, "unversioned"), limited: o.origins.Limited,
		crds: o.crds.share(), groups: o.groups.share(),
	}
	spawn(c, func() (*assembled, error) { return c.assemble(ctx, input) }, func(o *observed, _ timestamp, a *assembled, err error) {
		if err == nil && o.schema.assembled == nil {
			klog.FromContext(ctx).Info("Built the OpenAPI v2 document", "sources", len(a.statuses), "took", time.Since(u.began.at).Round(time.Millisecond))
		}
		o.updateEnded(u, a, err)
	})
}

func (o *observed) updateEnded(u *schemaUpdate, a *assembled, err error) {
	o.update, o.assembling = nil, false
	if err != nil {
		o.schema.err, o.schema.errAsOf = err, u.asOf
		return
	}
	o.schema = publishedSchema{assembled: a, catalog: u.catalog, asOf: u.asOf}
}
