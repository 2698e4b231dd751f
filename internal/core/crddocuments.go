package core

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/kube-openapi/pkg/spec3"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
)

// crdDocument is the v3 document of a CRD group. These are fetched only when
// asked for: a large cluster has hundreds, and v2 does not need them.
type crdDocument struct {
	checked[*build.Document]
	// ownBuild is made from the CRDs while the API server's v3 is stalled, as it is by one backend that hangs.
	ownBuild checked[*build.Document]
}

// isSettled reports whether the API server's document was read after it had caught up with the group's last change.
func (d *crdDocument) isSettled(changed *timestamp) bool {
	return d.value != nil && (changed == nil || d.confirmed.at.After(changed.at.Add(v3Lag)))
}

func (d *crdDocument) hasOwnBuild(changed *timestamp) bool {
	return d.ownBuild.value != nil && (changed == nil || d.ownBuild.confirmed.notBefore(*changed))
}

func (o *observed) forgetGoneCRDGroups(now timestamp) {
	for path, d := range o.crdDocuments.rows {
		if _, found := o.catalog.value.Versions[groupVersionAt(path)]; !found && !d.running && !d.pending() && !d.ownBuild.running {
			o.crdDocuments.delete(path)
		}
	}
	for gv, changed := range o.crdsChanged.rows {
		if now.at.Sub(changed.at) > v3Lag && o.crdDocuments.rows[pathOf(gv)] == nil {
			o.crdsChanged.delete(gv)
		}
	}
}

func (c *Core) startCRDDocumentFetch(ctx context.Context, path string, now timestamp) {
	c.observed.crdDocuments.update(path, func(d *crdDocument) { d.start(now) })
	previous, gv := c.observed.crdDocuments.rows[path].value, groupVersionAt(path)
	// lasting holds the kinds that the last document had, and whose CRDs still exist.
	lasting := map[string]string{}
	for plural, kind := range c.observed.catalog.value.Versions[gv].Kinds {
		if c.observed.crds.rows[plural+"."+gv.Group] != nil && defines(previous, map[string]string{plural: kind}) {
			lasting[plural] = kind
		}
	}
	spawn(c, func() (*build.Document, error) {
		request := cluster.Request{Path: v3Root + "/" + path, Accept: jsonType}
		if previous != nil {
			request.Known = []string{previous.Hash}
		}
		response, err := c.fetchPastStart(ctx, request)
		if err != nil || response.Status != http.StatusOK {
			return previous, err // Discovery says when a group has gone; a server that is starting says 404 too.
		}
		document, err := c.config.Builder.Verbatim(ctx, response.Body)
		if err == nil && !defines(document, lasting) {
			return previous, nil // A server that has restarted adds a group's CRDs one by one.
		}
		return document, err
	}, func(o *observed, now timestamp, document *build.Document, err error) {
		o.crdDocuments.update(path, func(d *crdDocument) {
			if d.finish(now, err, checkPace); err == nil {
				d.value = document
			}
		})
	})
}

func (c *Core) startCRDDocumentBuild(ctx context.Context, path string, now timestamp) {
	c.observed.crdDocuments.update(path, func(d *crdDocument) { d.ownBuild.start(now) })
	gv := groupVersionAt(path)
	var names []string
	for plural := range c.observed.catalog.value.Versions[gv].Kinds {
		names = append(names, plural+"."+gv.Group)
	}
	slices.Sort(names)
	spawn(c, func() (*build.Document, error) { return c.buildCRDDocument(ctx, names, gv.Version) },
		func(o *observed, now timestamp, document *build.Document, err error) {
			o.crdDocuments.update(path, func(d *crdDocument) {
				if d.ownBuild.finish(now, err, backendPace); err == nil {
					d.ownBuild.value = document
				}
			})
		})
}

// buildCRDDocument does what the API server's own controller does, with the same library.
func (c *Core) buildCRDDocument(ctx context.Context, names []string, version string) (*build.Document, error) {
	specs := make([]*spec3.OpenAPI, len(names))
	for i, name := range names {
		if err := c.limiter.Wait(ctx); err != nil {
			return nil, err
		}
		crd, err := c.config.API.FetchCRD(ctx, name)
		if err != nil {
			return nil, err
		}
		if specs[i], err = builder.BuildOpenAPIV3(crd, version, builder.Options{IncludeSelectableFields: true}); err != nil {
			return nil, err
		}
	}
	merged, err := builder.MergeSpecsV3(specs...)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(merged)
	if err != nil {
		return nil, err
	}
	return c.config.Builder.Verbatim(ctx, body)
}
