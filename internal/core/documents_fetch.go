package core

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/source"
)

// startChecks starts the fetches that requests wait for.
func (c *Core) startChecks(ctx context.Context, p *plan, now timestamp) {
	o := c.observed
	if p.checkCatalog {
		o.catalog.start(now)
		previous := cmp.Or(o.catalog.value, o.restoredCatalog)
		spawn(c, func() (*discovery.Catalog, error) { return c.fetchCatalog(ctx, previous) }, (*observed).catalogChecked)
	}
	if p.checkIndex {
		o.index.start(now)
		previous := o.index.value
		spawn(c, func() (*index, error) { return c.fetchIndex(ctx, previous) }, (*observed).indexChecked)
	}
	if p.checkVersion {
		o.version.start(now)
		spawn(c, func() (string, error) { return c.fetchVersion(ctx) }, (*observed).versionChecked)
	}
	for _, key := range p.forgetDocuments {
		o.documents.delete(key)
	}
	for _, key := range p.fetchDocuments {
		o.documents.update(key, func(d *discoveryDocument) { d.start(now); d.waiting, d.expected = 0, d.waiting })
		previous, fromBackend := o.documents.rows[key].value, o.isBackendDocument(key)
		spawn(c, func() (*discovery.Document, error) {
			document, err := c.fetchComplete(ctx, key, previous)
			// One error is a blip, and must not make the API look dead.
			if fromBackend && cluster.StatusOf(err) >= http.StatusInternalServerError && delay.Sleep(ctx, secondTryPause) {
				return c.fetchDocument(ctx, key, previous)
			}
			return document, err
		}, func(o *observed, now timestamp, document *discovery.Document, err error) {
			o.documentFetched(key, now, document, err)
		})
	}
}

func (c *Core) fetchCatalog(ctx context.Context, previous *discovery.Catalog) (*discovery.Catalog, error) {
	apisKey, coreKey := discovery.CatalogKeys()
	earlier, core := previous.Documents()
	// With nothing to compare it to, an incomplete list would erase what the snapshot remembers.
	if earlier == nil && errors.Is(c.config.API.CheckStarted(ctx), cluster.ErrStarting) {
		return nil, cluster.ErrStarting
	}
	apis, err := c.fetchComplete(ctx, apisKey, earlier)
	if err != nil || apis != nil && apis == earlier {
		return previous, err
	}
	// The core group's resources are the same in every release that has aggregated discovery.
	if core == nil {
		if core, err = c.fetchDocument(ctx, coreKey, nil); err != nil {
			return nil, err
		}
	}
	return previous.Next(apis, core)
}

// checkStarting returns an error if the API server is starting or away. One that keeps /readyz to itself is taken at its word.
func (c *Core) checkStarting(ctx context.Context) error {
	if err := c.config.API.CheckStarted(ctx); cluster.StatusOf(err) == 0 {
		return err
	}
	return nil
}

// fetchPastStart takes no refusal from a server that is starting: until its roles have loaded, it refuses everyone.
func (c *Core) fetchPastStart(ctx context.Context, request cluster.Request) (cluster.Response, error) {
	if response, err := c.config.API.Fetch(ctx, request); !isRefusal(err) {
		return response, err
	}
	if err := c.checkStarting(ctx); err != nil {
		return cluster.Response{}, err
	}
	return c.config.API.Fetch(ctx, request) // It may have finished starting since the first fetch.
}

// fetchComplete returns the API server's document, or nil if it has none. It does not believe a server that
// has lost APIs, or Breakwater's rights, while it is starting: it answers before it has loaded them.
func (c *Core) fetchComplete(ctx context.Context, key discovery.Key, previous *discovery.Document) (*discovery.Document, error) {
	current, err := c.fetchDocument(ctx, key, previous)
	status := cluster.StatusOf(err)
	doubtful := err == nil && current.LostSince(previous) != nil ||
		previous != nil && (status == http.StatusForbidden || status == http.StatusUnauthorized || status == http.StatusServiceUnavailable)
	if !doubtful {
		return current, err
	}
	if err := c.checkStarting(ctx); err != nil {
		return nil, err
	}
	// It may have finished starting since the first fetch.
	if current, err = c.fetchDocument(ctx, key, previous); err != nil || !key.ListsAllGroups() {
		return current, err
	}
	// An aggregated API leaves the list only with its APIService.
	known := c.served.Load()
	for _, offer := range current.LostSince(previous) {
		if gv, err := schema.ParseGroupVersion(offer); err == nil && known.originOf(gv) == source.Aggregated && c.config.API.HasBackend(ctx, gv) {
			return nil, cluster.ErrStarting
		}
	}
	return current, nil
}

func (c *Core) fetchDocument(ctx context.Context, key discovery.Key, previous *discovery.Document) (*discovery.Document, error) {
	request := cluster.Request{Path: key.Path, Accept: key.Accept, ClientAddress: key.ClientAddress}
	if previous != nil && previous.UpstreamTag != "" {
		request.Known = []string{previous.UpstreamTag}
	}
	response, err := c.config.API.Fetch(ctx, request)
	switch {
	case err != nil:
		return nil, err
	case response.Status == http.StatusNotFound:
		return nil, nil
	case response.Status == http.StatusNotModified && previous == nil:
		return nil, errors.New("the API server answered " + key.Path + " with 304, unasked")
	case response.Status == http.StatusNotModified, previous.Equals(response.ContentType, response.Body):
		return previous, nil
	}
	return discovery.NewDocument(key, response.ContentType, response.Tag, response.Body)
}
