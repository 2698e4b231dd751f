package core

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

var (
	errNoSchemaYet = errors.New("the API server has not delivered its OpenAPI v3 document")
	errBackendSlow = errors.New("its OpenAPI v3 document did not arrive within " + backendTimeout.String())
	errNotIndexed  = errors.New("the API server has no OpenAPI v3 document for it")
)

// startSources starts the fetches and builds behind the OpenAPI documents.
func (c *Core) startSources(ctx context.Context, p *plan, now timestamp) {
	o := c.observed
	for _, name := range p.buildCRDs {
		c.startCRDBuild(ctx, name)
	}
	for _, path := range p.fetchGroups {
		o.groups.update(path, func(s *groupSource) { s.start(now) })
		s, limited := o.groups.rows[path], o.origins.Limited
		spawn(c, func() (fetchedGroup, error) { return c.fetchGroup(ctx, s, limited) },
			func(o *observed, now timestamp, result fetchedGroup, err error) {
				o.groupFetched(path, s.started, now, result, err)
			})
	}
	for _, path := range p.fetchCRDDocuments {
		c.startCRDDocumentFetch(ctx, path, now)
	}
	for _, path := range p.buildCRDDocuments {
		c.startCRDDocumentBuild(ctx, path, now)
	}
}

// fetchedGroup is the result of a fetch. After an error only document is unset.
type fetchedGroup struct {
	document    *build.Document
	ignoredHash string
	cause       source.Cause
}

func (c *Core) fetchGroup(ctx context.Context, s *groupSource, limited bool) (fetchedGroup, error) {
	t, held := s.target, s.document
	if held != nil && held.Fragment == nil && held.Refusal == nil {
		held = nil // Another release built its fragment.
	}
	if held != nil && held.Title == build.CRDTitle && t.contested {
		held = nil // It may be the CRD's, fetched before the watch had delivered that.
	}
	// Clusters of one Kubernetes version have the same built-in documents. They take megabytes, which the API server does not compress.
	if t.essential() && held == nil && t.hash != "" {
		if shared := c.config.Builder.SharedBuiltIn(ctx, t.path, t.hash); shared != nil && shared.Title == builtInTitle {
			return fetchedGroup{document: shared}, nil
		}
	}
	fetch := groupFetch{core: c, target: t, held: held, ignoredHash: s.ignoredHash, mayHang: !t.essential() && !limited, isRetry: s.err != nil}
	body, err := fetch.fetchOwn(ctx)
	result := fetchedGroup{document: held, ignoredHash: fetch.ignoredHash, cause: source.MissingSchema}
	if err != nil || body == nil || held != nil && held.Hash == build.HashOf(body) {
		return result, err
	}
	result.cause = source.InvalidSchema
	// A path that names no group/version may be any backend's, so it gets no precedence.
	result.document, err = c.config.Builder.V3(ctx, openapi.V3Source{Path: t.path, BuiltIn: t.essential(), JSON: body})
	return result, err
}

// groupFetch gets the document of the server that answers a target's requests. Where
// two servers list one path, the API server picks between them anew for each request.
type groupFetch struct {
	core             *Core
	target           target
	held             *build.Document
	ignoredHash      string
	mayHang, isRetry bool
}

// fetchOwn returns nil for the document that is held.
func (d *groupFetch) fetchOwn(ctx context.Context) ([]byte, error) {
	var fallback []byte
	for attempt, started := 0, time.Now(); attempt < maxAttempts; attempt++ {
		response, err := d.fetchOnce(ctx)
		switch {
		case err != nil:
			return nil, err
		case response.Status == http.StatusNotFound:
			// Discovery lists a new API a moment before v3 does.
			if d.isRetry || time.Since(started) > reply.Patience-3*v3PollInterval || !delay.Sleep(ctx, 2*v3PollInterval) {
				return nil, errNotIndexed
			}
		case response.Status == http.StatusNotModified:
			if d.held != nil && (d.ignoredHash == "" || response.Tag == d.held.Hash) {
				return nil, nil
			}
		case d.owns(response.Body):
			return response.Body, nil
		default:
			d.ignoredHash, fallback = build.HashOf(response.Body), response.Body
		}
	}
	if d.target.origin == source.BuiltIn && fallback != nil && d.held == nil {
		d.ignoredHash = ""
		return fallback, nil // A distribution may have given its server another title.
	}
	return nil, fmt.Errorf("the API server served another server's document for it %d times running", maxAttempts)
}

func (d *groupFetch) fetchOnce(ctx context.Context) (cluster.Response, error) {
	request := cluster.Request{Path: v3Root + "/" + d.target.path, Accept: jsonType, Background: d.target.essential()}
	if d.held != nil {
		request.Known = append(request.Known, d.held.Hash)
	}
	if d.ignoredHash != "" {
		request.Known = append(request.Known, d.ignoredHash)
	}
	if err := d.core.limiter.Wait(ctx); err != nil {
		return cluster.Response{}, err
	}
	if d.mayHang {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, backendTimeout, errBackendSlow)
		defer cancel()
	}
	response, err := d.core.config.API.Fetch(ctx, request)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return response, err
}

// owns reports whether a document is that of the server that answers the target's requests. What
// cannot be read counts as a backend's own, so that the build reports the fault.
func (d *groupFetch) owns(body []byte) bool {
	t, title := d.target, build.TitleOf(body)
	if t.origin == source.BuiltIn {
		return title == builtInTitle
	}
	// The API server goes on offering a deleted CRD's document for a while, and that must not replace the backend's.
	contested := t.contested || t.origin == source.Aggregated && d.held != nil && d.held.Title != build.CRDTitle
	// A backend may be built on CRDs too, but the API server's own have no path for the group/version itself.
	return title != build.CRDTitle || !contested || bytes.Contains(body, []byte(`"/`+t.path+`/"`))
}
