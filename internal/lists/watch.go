package lists

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/caller"
)

const (
	maxAgents = 64
	// agentLife outlasts a load, after whose failure Breakwater needs to know that the client lists CRDs.
	agentLife = 5 * time.Minute
	// A watch that the API server ends sooner than shortWatch has failed.
	shortWatch = 2 * time.Second
	// argoPageSize is how many objects Argo CD asks for at a time.
	argoPageSize = 500
)

var crds = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// agent is a client that is Argo CD.
type agent struct {
	// caller holds the latest credentials that the API server has accepted from it.
	caller caller.Caller
	seen   time.Time
	// watches counts its open watches, of which crdWatches holds those of CRDs.
	watches    int
	crdWatches map[*watchBody]bool
	// crdList is its list of CRDs, or nil if it has made none.
	crdList *List

	// replay names the CRD whose event its next watch of CRDs starts with, or is empty.
	replay string
	// prompted is when it was last made to rediscover, and unanswered counts the replays since it last listed a kind for one.
	prompted   time.Time
	unanswered int
	// missedAPI says that a dead aggregated API has come back since then.
	missedAPI bool
	// askedForToken is when a watch of its was last ended for the sake of newer credentials.
	askedForToken time.Time
}

// accepted notes a request of Argo CD's that the API server has allowed. It returns nil if there is no room. The caller holds the lock.
func (t *Tracker) accepted(who caller.Caller) *agent {
	client := clientOf(who)
	a := t.agents[client]
	if a == nil {
		if len(t.agents) >= maxAgents {
			return nil
		}
		a = &agent{crdWatches: map[*watchBody]bool{}}
		t.agents[client] = a
	}
	a.caller, a.seen = who, time.Now()
	return a
}

func (t *Tracker) listedCRDs(who caller.Caller, list List) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.accepted(who); a != nil {
		a.crdList = &list
	}
}

// forgetAgents lets go of the credentials of clients that have gone. The caller holds the lock.
func (t *Tracker) forgetAgents() {
	for client, a := range t.agents {
		if a.watches > 0 {
			a.seen = time.Now()
		} else if time.Since(a.seen) > agentLife {
			delete(t.agents, client)
		}
	}
}

// askForCredentials is for a probe that got no verdict, perhaps because its token has expired. A client
// whose watch ends resumes it with its present token. The caller holds the lock.
func (t *Tracker) askForCredentials(client Client, used caller.Caller) {
	const spacing = 15 * time.Second
	if a := t.agents[client]; a != nil && a.caller.ID == used.ID && time.Since(a.askedForToken) > spacing {
		a.askedForToken = time.Now()
		a.endCRDWatches()
	}
}

func (a *agent) endCRDWatches() {
	for body := range a.crdWatches {
		go body.end() // Closing a stream may wait for the network.
	}
}

// watch forwards one of Argo CD's watches.
func (t *Tracker) watch(r *http.Request, collection Collection, query url.Values) (*http.Response, error) {
	who := caller.Of(r)
	list := List{Collection: collection, Limit: argoPageSize, Selector: query.Get("labelSelector")}
	if len(list.Selector) > maxSelector || query.Has("fieldSelector") {
		return t.config.Callers.RoundTrip(r)
	}
	isOfCRDs := collection.Resource.GroupResource() == crds.GroupResource()
	if isOfCRDs {
		r = r.Clone(r.Context())
		r.Header.Del("Accept-Encoding") // An event may be put in front.
	}
	began := time.Now()
	timer := time.AfterFunc(silence, func() { t.watchFailed(who, list, began, "its watches do not start") })
	response, err := t.config.Callers.RoundTrip(r)
	timer.Stop()
	switch {
	case err != nil, isDenial(response.StatusCode), response.StatusCode == http.StatusNotFound:
		return response, err
	case response.StatusCode != http.StatusOK:
		t.watchFailed(who, list, began, fmt.Sprint("its watches fail with status ", response.StatusCode))
		return response, nil
	}

	withheld := t.withheld(r.Context())
	body := &watchBody{tracker: t, request: r, source: response.Body, Reader: response.Body, list: list, began: time.Now()}
	response.Body = body
	var replay string
	t.mu.Lock()
	t.watchStarted(who, collection, withheld)
	if body.agent = t.accepted(who); body.agent != nil {
		if body.agent.watches++; isOfCRDs {
			body.agent.crdWatches[body], body.agent.crdList = true, new(list.clone())
			replay, body.agent.replay = body.agent.replay, ""
		}
	}
	t.mu.Unlock()
	if replay != "" {
		body.Reader = io.MultiReader(t.replayEvent(r, body.agent, replay), body.source)
	}
	return response, nil
}

// watchBody is the stream of one of Argo CD's watches.
type watchBody struct {
	io.Reader
	source  io.ReadCloser
	tracker *Tracker
	agent   *agent
	request *http.Request
	list    List
	began   time.Time
	// ended says that Breakwater has ended it.
	ended  atomic.Bool
	closed sync.Once
}

// end finishes the stream cleanly, so that the client resumes it from the last whole event.
func (b *watchBody) end() {
	b.ended.Store(true)
	b.source.Close()
}

func (b *watchBody) Read(buffer []byte) (int, error) {
	n, err := b.Reader.Read(buffer)
	switch {
	case err == nil:
	case b.ended.Load():
		err = io.EOF
	case err == io.EOF && time.Since(b.began) < shortWatch && context.Cause(b.request.Context()) == nil:
		b.tracker.watchFailed(caller.Of(b.request), b.list, b.began, "the API server ends its watches at once")
	}
	return n, err
}

func (b *watchBody) Close() error {
	b.closed.Do(func() {
		b.tracker.mu.Lock()
		defer b.tracker.mu.Unlock()
		if b.agent != nil {
			b.agent.watches--
			delete(b.agent.crdWatches, b)
		}
	})
	return b.source.Close()
}
