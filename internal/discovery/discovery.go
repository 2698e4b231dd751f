// Package discovery holds the discovery documents, and decides what to
// advertise for an API that is failing.
//
// Every reply follows a check of that very document, in that very form, that
// started after the request arrived. While all is well the reply is upstream's
// bytes. Otherwise they are patched by an [advice].
package discovery

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/lru"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

// pollInterval is how often a failing API is looked at when no request prompts it.
const pollInterval = 5 * time.Second

// Options say what to advertise for failing APIs.
type Options struct {
	// RememberUnavailable keeps the last known kinds of a dead aggregated API.
	RememberUnavailable bool
	// WithholdUnlistable steers clients away from kinds whose lists fail.
	WithholdUnlistable bool
}

// Store holds one upstream's discovery documents.
type Store struct {
	ctx     context.Context
	cluster *cluster.Cluster
	options Options
	// running is closed by Run. Before that, what a snapshot remembers may be missing.
	running chan struct{}

	documents *documents
	view      *cache.Revalidator[*View]
	memory    *memory
	lists     *lists
	webhooks  *webhooks
	advice    *lru.Cache // advice.key to *advice
}

// New returns a Store whose fetches end with ctx. callers is the transport for
// repeating a caller's failed list; it must add no credentials of Breakwater's.
func New(ctx context.Context, c *cluster.Cluster, callers http.RoundTripper, options Options) *Store {
	s := &Store{ctx: ctx, cluster: c, options: options, running: make(chan struct{}), memory: newMemory(), webhooks: &webhooks{cluster: c}, advice: lru.New(16)}
	s.documents = newDocuments(s.fetchComplete)
	s.view = cache.NewRevalidator(reply.Patience, s.checkView)
	s.lists = newLists(ctx, c, callers, s.memory)
	return s
}

// Run keeps the memory of aggregated APIs and the state of conversion webhooks current until ctx ends.
func (s *Store) Run(ctx context.Context) {
	close(s.running)
	var polls sync.WaitGroup
	defer polls.Wait()
	poll := func(do func(context.Context)) {
		polls.Go(func() { wait.JitterUntilWithContext(ctx, do, pollInterval, 0.2, true) })
	}
	// A failed check shows in the metrics and in the next reply.
	poll(func(ctx context.Context) { _, _ = s.view.Get(ctx) })
	poll(s.retryRefusing)
	if s.options.WithholdUnlistable && s.cluster.WaitForSync(ctx) == nil {
		poll(s.webhooks.refresh)
	}
}

// retryRefusing asks again for the documents of the APIs that last answered with an error.
func (s *Store) retryRefusing(ctx context.Context) {
	for _, gv := range s.memory.refusing() {
		if _, err := s.cluster.Fetch(ctx, cluster.Request{Path: "/apis/" + gv.String()}); err == nil {
			s.memory.setRefusing(gv, false)
		}
	}
}

// Kind implements [reply.Store].
func (s *Store) Kind() reply.Kind { return reply.Discovery }

// Route implements [reply.Store].
func (s *Store) Route(r *http.Request) reply.Lookup {
	key, ok := keyOf(r)
	if !ok {
		return nil
	}
	return func(ctx context.Context) (reply.Reply, error) { return s.lookUp(ctx, key, r.Header) }
}

func (s *Store) lookUp(ctx context.Context, key documentKey, header http.Header) (reply.Reply, error) {
	select {
	case <-s.running:
	case <-ctx.Done():
		return reply.Reply{}, context.Cause(ctx)
	}
	suspected := s.lists.recheck(key, header)
	checked, err := s.documents.get(ctx, key)
	held := checked.Value
	if err == nil && held != nil && key.level == rootLevel && s.view.Last().At.Before(held.fetched) {
		// The advice should not be older than the document that it patches.
		_, _ = s.view.Get(ctx)
	}

	aggregated := key.level == versionLevel && s.cluster.Origin(key.gv) == source.Aggregated
	if aggregated && s.options.RememberUnavailable {
		// Its state must be the one that the aggregated form would show.
		_, _ = s.view.Get(ctx)
		if err == nil {
			s.memory.setRefusing(key.gv, false)
		} else if remembered := s.recall(key, err); remembered != nil {
			held, checked.At, err = remembered, time.Now(), nil
		}
	}

	switch status := cluster.StatusOf(err); {
	case err == nil && held == nil:
		return reply.Reply{}, reply.ErrNoDocument
	case held == nil,
		// Upstream is answering, so its answer to the caller is better than an old one.
		status >= http.StatusBadRequest && status < http.StatusInternalServerError && status != http.StatusTooManyRequests,
		aggregated && status >= http.StatusInternalServerError:
		return reply.Reply{}, err
	}

	advice := s.advise(s.lists.verdicts(ctx, suspected, header), held.stale)
	document, patchErr := held.patched(key, advice)
	return reply.Reply{Document: document, Unconfirmed: err, Confirmed: checked.At, Notes: advice.notesFor(key)}, patchErr
}

// recall stands in for the legacy document of an aggregated API that cannot give its own.
func (s *Store) recall(key documentKey, err error) *document {
	refused := cluster.StatusOf(err) >= http.StatusInternalServerError
	if !refused && !s.memory.isDown(key.gv) || errors.Is(err, cluster.ErrStarting) {
		return nil
	}
	version, known := s.memory.recall(key.gv)
	if !known {
		return nil
	}
	if refused {
		s.memory.setRefusing(key.gv, true)
	}
	remembered, err := legacyDocument(key, version)
	if err != nil {
		return nil
	}
	return remembered
}

// Notes returns what is remembered or withheld, from any caller.
func (s *Store) Notes() []source.Note { return s.advise(s.lists.reported(), nil).notes }

// ObserveLists wraps the forwarding transport, to learn which kinds cannot be listed.
func (s *Store) ObserveLists(next http.RoundTripper) http.RoundTripper {
	if !s.options.WithholdUnlistable {
		return next
	}
	return &listObserver{lists: s.lists, next: next}
}

// Memory returns the last known kinds of the aggregated APIs, each as a protobuf APIVersionDiscovery.
func (s *Store) Memory() (map[schema.GroupVersion][]byte, error) { return s.memory.export() }

// Restore takes up the result of an earlier Memory, before Run.
func (s *Store) Restore(remembered map[schema.GroupVersion][]byte) error {
	return s.memory.restore(remembered)
}

// Confirmed returns when upstream last confirmed its list of APIs.
func (s *Store) Confirmed() time.Time { return s.view.Last().At }
