package schema

import (
	"context"
	"maps"
	"net/http"
	"sync"
	"time"

	"k8s.io/kube-openapi/pkg/spec3"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/openapi"
)

const (
	// v3Lag is how long after a CRD's change upstream's v3 may still lack it. It is a second on an idle server.
	v3Lag          = 20 * time.Second
	v3PollInterval = 100 * time.Millisecond
)

// crdGroups holds the v3 documents of CRD groups. They are fetched only when
// asked for: a large cluster has hundreds, and v2 does not need them.
type crdGroups struct {
	ctx     context.Context
	cluster *cluster.Cluster

	mu        sync.Mutex
	documents map[string]*cache.Revalidator[*v3Document]
}

func (c *crdGroups) revalidator(path string) *cache.Revalidator[*v3Document] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.documents[path] == nil {
		c.documents[path] = cache.NewRevalidator(reply.Patience, func(previous *v3Document) (*v3Document, error) { return c.check(path, previous) })
	}
	return c.documents[path]
}

// held returns a document without a check, or nil.
func (c *crdGroups) held(path string) *v3Document {
	c.mu.Lock()
	defer c.mu.Unlock()
	if revalidator := c.documents[path]; revalidator != nil {
		return revalidator.Last().Value
	}
	return nil
}

func (c *crdGroups) keepOnly(hashes map[string]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.documents, func(path string, _ *cache.Revalidator[*v3Document]) bool { return hashes[path] == "" })
}

// get returns upstream's document, or nil if it has none. Until deadline it waits for one that
// defines kinds, through failed checks too: these back off for a moment after an outage.
func (c *crdGroups) get(ctx context.Context, path string, kinds map[string]string, deadline time.Time) (cache.Checked[*v3Document], error) {
	for revalidator := c.revalidator(path); ; {
		checked, err := revalidator.Get(ctx)
		if checked.Value.defines(kinds) || time.Now().After(deadline) {
			return checked, err
		}
		select {
		case <-time.After(v3PollInterval):
		case <-ctx.Done():
			return checked, context.Cause(ctx)
		}
	}
}

func (c *crdGroups) check(path string, previous *v3Document) (*v3Document, error) {
	request := cluster.Request{Path: v3Root + "/" + path, Accept: jsonType}
	if previous != nil {
		request.Known = []string{previous.hash}
	}
	response, err := c.cluster.Fetch(c.ctx, request)
	switch {
	case err != nil:
		return nil, err
	case response.Status == http.StatusNotModified:
		return previous, nil
	case response.Status == http.StatusNotFound && previous != nil:
		return previous, nil // The index says when a document has gone; a server that is starting says 404 too.
	case response.Status == http.StatusNotFound:
		return nil, nil
	}
	parsed, err := openapi.ParseV3(response.Body)
	if err != nil {
		return nil, err
	}
	document := newV3Document(response.Body)
	document.kinds = definedKinds(parsed)
	return document, nil
}

func definedKinds(document *spec3.OpenAPI) map[string]bool {
	kinds := map[string]bool{}
	if document.Components == nil {
		return kinds
	}
	for _, definition := range document.Components.Schemas {
		var claimed []struct{ Kind string }
		if definition != nil && definition.Extensions.GetObject("x-kubernetes-group-version-kind", &claimed) == nil {
			for _, claim := range claimed {
				kinds[claim.Kind] = true
			}
		}
	}
	return kinds
}

func (d *v3Document) defines(kinds map[string]string) bool {
	for _, kind := range kinds {
		if d == nil || !d.kinds[kind] {
			return false
		}
	}
	return true
}
