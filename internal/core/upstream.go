package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

// This file fetches the API server's own documents for a [race], and refuses those that are not good: a
// 200 may be unparseable, or frozen. It needs nothing from the loop, which may not be running yet.

// upstreamDiscovery refuses a document that shows a dead API, since a snapshot may remember its kinds,
// and one that would offer the caller a withheld kind.
func (c *Core) upstreamDiscovery(ctx context.Context, key discovery.Key, r *http.Request) (reply.Reply, error) {
	document, err := c.fetchDocument(ctx, key, nil)
	if err != nil || document == nil || len(document.Stale()) > 0 || len(c.config.Lists.WithheldFrom(ctx, r, key.Covers)) > 0 {
		return reply.Reply{}, cmp.Or(err, errors.New("it is missing, or shows an API that is failing"))
	}
	unchanged, err := document.Patched(&discovery.Advice{})
	return reply.Reply{Document: unchanged, FromAPIServer: true}, err
}

// checkedV2 is the API server's v2, which clients can parse.
type checkedV2 struct {
	tag  string
	full *cache.Document
	*openapi.Trimmed
}

// upstreamV2 returns the API server's v2 in the form that the client would get from Breakwater.
func (c *Core) upstreamV2(ctx context.Context, form v2Form) (reply.Reply, error) {
	v2, required, err := withRequiredKinds(ctx, c, c.fetchUpstreamV2)
	if err != nil {
		return reply.Reply{}, err
	}
	for gv, kinds := range required {
		for _, kind := range kinds {
			if !v2.Kinds[gv.WithKind(kind)] {
				return reply.Reply{}, fmt.Errorf("it lacks %s", gv.WithKind(kind))
			}
		}
	}
	answer := reply.Reply{Document: v2.full, FromAPIServer: true}
	switch form {
	case leanForm:
		answer.Document = v2.Lean
	case jsonForm: // The API server encodes both forms from one document, so the check covers this one too.
		var response cluster.Response
		response, err = c.fetchOK(ctx, cluster.Request{Path: v2Path, Accept: jsonType, Large: true})
		answer.Document = response.Document
	}
	return answer, err
}

// fetchUpstreamV2 serves requests in turn, so that all but the first cost a 304.
func (c *Core) fetchUpstreamV2(ctx context.Context) (*checkedV2, error) {
	if err := c.upstreamV2Turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.upstreamV2Turn.Release(1)
	request, last := cluster.Request{Path: v2Path, Accept: v2Protobuf, Large: true}, c.lastUpstreamV2.Load()
	if last != nil && last.tag != "" {
		request.Known = []string{last.tag}
	}
	response, err := c.fetchOK(ctx, request)
	if err != nil || response.Status == http.StatusNotModified {
		return last, err
	}
	v2 := &checkedV2{tag: response.Tag, full: response.Document}
	if v2.Trimmed, err = c.config.Builder.Trim(ctx, v2.full); err == nil {
		c.lastUpstreamV2.Store(v2)
	}
	return v2, err
}

func (c *Core) upstreamIndex(ctx context.Context) (reply.Reply, error) {
	index, required, err := withRequiredKinds(ctx, c, func(ctx context.Context) (*index, error) { return c.fetchIndex(ctx, nil) })
	if err != nil {
		return reply.Reply{}, err
	}
	for gv := range required {
		if index.hashes[pathOf(gv)] == "" {
			return reply.Reply{}, fmt.Errorf("it lacks %s", gv)
		}
	}
	encoded, err := encodeIndex(index.hashes)
	if err != nil {
		return reply.Reply{}, err
	}
	return reply.Reply{Document: encoded.document, FromAPIServer: true}, nil
}

func (c *Core) upstreamV3(ctx context.Context, path string) (v3Answer, error) {
	document, required, err := withRequiredKinds(ctx, c, func(ctx context.Context) (*build.Document, error) {
		if err := c.upstreamV3Turns.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer c.upstreamV3Turns.Release(1)
		response, err := c.fetchOK(ctx, cluster.Request{Path: v3Root + "/" + path, Accept: jsonType})
		if err != nil {
			return nil, err
		}
		return c.config.Builder.Verbatim(ctx, response.Body)
	})
	if err == nil && !defines(document, required[groupVersionAt(path)]) {
		err = errors.New("it lacks a kind")
	}
	return v3Answer{document, reply.Reply{FromAPIServer: true}}, err
}

// fetchOK takes a 404 for an error.
func (c *Core) fetchOK(ctx context.Context, request cluster.Request) (cluster.Response, error) {
	response, err := c.config.API.Fetch(ctx, request)
	if err == nil && response.Status != http.StatusOK && (response.Status != http.StatusNotModified || request.Known == nil) {
		err = &cluster.StatusError{Path: request.Path, Status: response.Status}
	}
	return response, err
}

// withRequiredKinds runs fetch, and meanwhile finds out which kinds a current schema has, by group/version and plural name.
// It fails if an APIService shadows a CRD: the API server's v2 is then frozen, even if it has every kind, and its v3 flaps.
func withRequiredKinds[T any](ctx context.Context, c *Core, fetch func(context.Context) (T, error)) (result T, required map[schema.GroupVersion]map[string]string, err error) {
	var catalog *discovery.Catalog
	var origins *cluster.Origins
	var crds map[string]bool
	known := c.served.Load()
	group, ctx := errgroup.WithContext(ctx)
	for _, step := range []func() error{
		func() (err error) { result, err = fetch(ctx); return err },
		func() (err error) {
			catalog, err = c.fetchCatalog(ctx, cmp.Or(known.catalog.value, known.restoredCatalog))
			return err
		},
		func() (err error) { origins, err = c.config.API.FetchOrigins(ctx); return err },
		func() (err error) {
			if crds, err = c.config.API.CRDNames(ctx); cluster.StatusOf(err) == http.StatusForbidden {
				return nil // A limited account can go only by the kinds.
			}
			return err
		},
	} {
		group.Go(func() (err error) {
			defer cluster.RecoverAs(&err)
			return step()
		})
	}
	if err := group.Wait(); err != nil {
		return result, nil, err
	}
	required = map[schema.GroupVersion]map[string]string{}
	for gv, version := range catalog.Versions {
		hasBackend := origins.Registered[gv] == source.Aggregated
		for plural := range version.Kinds {
			if hasBackend && crds[plural+"."+gv.Group] {
				return result, nil, fmt.Errorf("an APIService shadows the CRD %s.%s", plural, gv.Group)
			}
		}
		// A backend need not publish a schema. If it is down, discovery shows its remembered kinds, and these need theirs.
		if len(version.Kinds) > 0 && (!hasBackend || version.Stale) {
			required[gv] = version.Kinds
		}
	}
	return result, required, nil
}
