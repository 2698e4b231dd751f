package core

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/reply"
)

func (c *Core) routeDiscovery(r *http.Request) reply.Lookup {
	key, ok := discovery.KeyOf(r)
	if !ok {
		return nil
	}
	own := func(ctx context.Context) (reply.Reply, error) { return c.lookUpDiscovery(ctx, key, r) }
	if c.served.Load().catalog.value != nil {
		return own
	}
	return func(ctx context.Context) (reply.Reply, error) {
		return race(ctx, coldHeadStart, own, func(ctx context.Context) (reply.Reply, error) { return c.upstreamDiscovery(ctx, key, r) })
	}
}

func (c *Core) lookUpDiscovery(ctx context.Context, key discovery.Key, r *http.Request) (reply.Reply, error) {
	asked := c.now()

	var unconfirmed error
	var settled bool
	// changed is fixed when the check ends, so that a flood of CRDs cannot keep the request waiting.
	var changed timestamp
	s, err := c.ask(ctx, need{arrived: asked, document: key}, func(s *served, now time.Time) waiting {
		d := s.documents.rows[key]
		if d == nil {
			return waitOver
		}
		if !settled {
			var w waiting
			if w, unconfirmed = d.outcome(asked, now, true); errors.Is(unconfirmed, reply.ErrSlow) {
				w = s.awaitSlowServer(key, d, now)
			}
			if settled = w.over; !settled {
				return w
			}
			changed = d.changed
		}
		return s.awaitCatalog(key, d, changed, now)
	})
	if errors.Is(err, context.Canceled) {
		return reply.Reply{}, err
	} else if !settled {
		unconfirmed = cmp.Or(err, errBusy)
	}

	return s.discoveryReply(key, unconfirmed, discovery.Trouble{
		Failures: c.config.Lists.WithheldFrom(r.Context(), r, key.Covers), KeepCapabilities: caller.IsArgoCD(caller.ProgramOf(r)),
	})
}

// awaitSlowServer says how much longer to wait for a fetch that is overdue. That depends on what there is to fall back on.
func (s *served) awaitSlowServer(key discovery.Key, d *discoveryDocument, now time.Time) waiting {
	if s.isStale(key) || !s.isBehindCatalog(d) {
		return waitOver
	}
	if !s.catalog.value.StandsInFor(key) {
		return waiting{}
	}
	until := d.started.at.Add(standInPatience)
	return waiting{over: !now.Before(until), until: until}
}

// isBehindCatalog reports whether d is known to lack a kind.
func (f *facts) isBehindCatalog(d *discoveryDocument) bool {
	return d.value == nil || d.value.Lacks(f.catalog.value)
}

// isStale reports whether key is the /apis/G/V of an API that the API server has marked Stale.
func (f *facts) isStale(key discovery.Key) bool {
	gv, named := key.GroupVersion()
	return named && f.catalog.value != nil && f.catalog.value.Versions[gv].Stale
}

// awaitCatalog waits briefly for the catalog, in two cases. It must hold a new API before a caller is told of that, so that the
// API can be remembered if it dies. And if an API is dead at the start, only the first catalog has its kinds, from the snapshot.
func (s *served) awaitCatalog(key discovery.Key, d *discoveryDocument, changed timestamp, now time.Time) waiting {
	needsSnapshot := s.catalog.value == nil && (s.isBackendFailure(key, d.err) || d.value != nil && len(d.value.Stale()) > 0)
	if needsSnapshot {
		changed = s.catalog.started
	}
	w, _ := s.catalog.outcome(changed, now, !needsSnapshot)
	return w
}

// discoveryReply adds the APIs that are down to trouble. unconfirmed is the outcome of the request's check.
func (s *served) discoveryReply(key discovery.Key, unconfirmed error, trouble discovery.Trouble) (reply.Reply, error) {
	d, catalog := s.documents.rows[key], s.catalog.value
	if d == nil || cannotFallBack(unconfirmed) {
		return reply.Reply{}, cmp.Or(unconfirmed, errBusy)
	}
	gv, _ := key.GroupVersion()
	backendFailed := s.isBackendFailure(key, unconfirmed)
	isBehind := unconfirmed != nil && s.isBehindCatalog(d)
	// An API server that is starting has not reached its backends yet, which says nothing of them.
	isDown := backendFailed || unconfirmed != nil && s.isStale(key) && (isBehind || !errors.Is(unconfirmed, cluster.ErrStarting))
	isRemembered := isDown && s.options.RememberUnavailable && catalog.Remembers(gv)

	document, answer := d.value, reply.Reply{Unconfirmed: unconfirmed, Confirmed: d.confirmed.at}
	switch {
	case isRemembered, isBehind && !backendFailed && catalog.StandsInFor(key):
		var err error
		if document, err = catalog.StandIn(key); err != nil {
			return reply.Reply{}, err
		}
		answer.Confirmed = s.catalog.confirmed.at
	// Argo CD would prune what a chart renders for a kind that is missing, so the API server is asked instead.
	case isBehind, backendFailed, document == nil:
		return reply.Reply{}, cmp.Or(unconfirmed, reply.ErrNoDocument)
	}

	if isRemembered {
		trouble.Down = []schema.GroupVersion{gv}
		if backendFailed || s.catalog.err == nil {
			answer = reply.Reply{} // The API server is well, so this is as current as a reply can be.
		}
	} else if s.options.RememberUnavailable {
		trouble.Down = document.Down(catalog)
	}

	advice := discovery.Advise(catalog, trouble)
	answer.Notes = advice.NotesFor(key)
	return build.Guard(func() (_ reply.Reply, err error) {
		answer.Document, err = document.Patched(advice)
		return answer, err
	})
}
