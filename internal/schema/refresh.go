package schema

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

const (
	// maxDraws bounds the fetches of a path for which upstream picks one of
	// several documents at random. A draw that repeats one costs a 304.
	maxDraws = 64
	// backendTimeout is short because upstream holds a lock while it waits for a
	// backend's document, and all of its /openapi/v3 stalls meanwhile, for every client.
	backendTimeout = 3 * time.Second
	// builtInTitle is the title of the documents that the API server itself serves.
	builtInTitle = "Kubernetes"
	crdTitle     = "Kubernetes CRD Swagger"
)

var (
	errNoSchemaYet = errors.New("the API server has not delivered its OpenAPI v3 document")
	errBackendSlow = errors.New("its OpenAPI v3 document did not arrive within " + backendTimeout.String())
	errNotIndexed  = errors.New("the API server has no OpenAPI v3 document for it")
)

// refresh fetches a source and builds its fragment. It runs on its own, so a source that hangs holds up no other.
func (g *groupSources) refresh(s *groupSource, running *fetch, t target, held *v3Document, other string) {
	if held != nil && held.fragment == nil && held.refusal == nil {
		held = nil // Another release built its fragment.
	}
	if held != nil && held.title == crdTitle && t.contested {
		held = nil // It may be the CRD's, fetched before the watch had delivered that.
	}
	fetched, err := g.fetchOwn(t, held, other)
	running.arrived.Store(true)
	cause, document := source.MissingSchema, held
	if err == nil {
		cause = source.InvalidSchema
		if fetched.body != nil && (held == nil || held.hash != hashOf(fetched.body)) {
			document, err = g.build(t, fetched.body)
		}
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	defer close(running.done)
	s.fetch, s.other = nil, fetched.other
	if err == nil {
		s.document, err = document, document.refusal
	}
	if err != nil {
		g.fail(s, t, cause, err)
		return
	}
	s.failure, s.backoff = nil, 0
	if s.part.fragment != document.fragment || s.part.problem != nil {
		s.part = part{gv: t.gv, origin: g.originOf(document, t.origin), fragment: document.fragment, built: time.Now()}
		g.generation.Add(1)
	}
}

// build fails if clients could not read even the v3 document.
func (g *groupSources) build(t target, body []byte) (*v3Document, error) {
	g.builders <- struct{}{}
	defer func() { <-g.builders }()
	fragment, refusal := g.metrics.timeBuild(t.origin, func() (*openapi.Fragment, error) {
		// A path that names no group/version may be any backend's, so it gets no precedence.
		return openapi.FromV3(openapi.V3Source{Path: t.path, BuiltIn: t.essential(), JSON: body})
	})
	if refusal != nil {
		if _, err := openapi.ParseV3(body); err != nil {
			return nil, err
		}
	}
	document := newV3Document(body)
	document.fragment, document.refusal = fragment, refusal
	return document, nil
}

// originOf corrects the guess that a limited account makes, which reads CRDs from v3 too.
func (g *groupSources) originOf(document *v3Document, guessed source.Origin) source.Origin {
	if g.cluster.Limited() && document.title == crdTitle {
		return source.CRD
	}
	return guessed
}

// fetched is a source's own document. Its body is nil if that is the one held.
type fetched struct {
	body []byte
	// other is the hash of a document that upstream served in its place.
	other string
}

// fetchOwn gets the document of the server that answers t's requests. Where two
// servers list one path, upstream picks between them anew for each request.
func (g *groupSources) fetchOwn(t target, held *v3Document, other string) (fetched, error) {
	result := fetched{other: other}
	var fallback []byte
	for draw, started := 0, time.Now(); draw < maxDraws; draw++ {
		request := cluster.Request{Path: "/openapi/v3/" + t.path, Accept: jsonType}
		if held != nil {
			request.Known = append(request.Known, held.hash)
		}
		if result.other != "" {
			request.Known = append(request.Known, result.other)
		}
		response, err := g.fetchOnce(t, request)
		switch {
		case err != nil && (t.origin != source.BuiltIn || cluster.StatusOf(err) < http.StatusInternalServerError):
			return result, err
		case err != nil: // A dead backend may list a built-in path too.
			if draw == maxDraws-1 || time.Since(started) > reply.Patience {
				return result, err
			}
		case response.Status == http.StatusNotFound:
			// Discovery lists a new API a moment before v3 does.
			if time.Since(started) > reply.Patience-3*v3PollInterval {
				return result, errNotIndexed
			}
			time.Sleep(v3PollInterval)
		case response.Status == http.StatusNotModified:
			if held != nil && (result.other == "" || response.Tag == held.hash) {
				return result, nil
			}
		case g.owns(t, response.Body):
			result.body = response.Body
			return result, nil
		default:
			result.other, fallback = hashOf(response.Body), response.Body
		}
	}
	if t.origin == source.BuiltIn && fallback != nil && held == nil {
		// A distribution may have given its server another title.
		return fetched{body: fallback}, nil
	}
	return result, fmt.Errorf("the API server served another server's document for it %d times running", maxDraws)
}

func (g *groupSources) fetchOnce(t target, request cluster.Request) (cluster.Response, error) {
	if t.essential() || g.cluster.Limited() {
		return g.cluster.Fetch(g.ctx, request)
	}
	ctx, cancel := context.WithTimeoutCause(g.ctx, backendTimeout, errBackendSlow)
	defer cancel()
	response, err := g.cluster.Fetch(ctx, request)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return response, err
}

// owns reports whether a document is that of the server that answers t's requests. What
// cannot be read counts as a backend's own, so that the build reports the fault.
func (g *groupSources) owns(t target, body []byte) bool {
	title, _ := titleOf(body)
	if t.origin == source.BuiltIn {
		return title == builtInTitle
	}
	// A backend may be built on CRDs too, but the API server's own have no path for the group/version itself.
	// The claim is looked up anew, since the CRD may have come during the fetch.
	return title != crdTitle || !g.cluster.CRDs.Claim(t.gv) || bytes.Contains(body, []byte(`"/`+t.path+`/"`))
}
