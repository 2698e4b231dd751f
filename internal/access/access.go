package access

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/lru"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/reply"
)

const (
	// freshFor counts from the start of a review, and so bounds how long a revocation takes.
	freshFor      = 10 * time.Second
	reviewTimeout = 10 * time.Second
	// failurePause spaces the reviews of a known caller while upstream fails.
	failurePause = 500 * time.Millisecond

	maxCallers   = 16384
	maxDecisions = 65536
	maxReviews   = 4096
)

var (
	errSlow       = errors.New("the API server has not answered an access review within " + reply.Patience.String())
	errRestarting = errors.New("the API server is still starting")
	errBusy       = errors.New("too many access reviews are waiting for the API server")
)

// Verdict is the outcome of a check.
type Verdict int

const (
	// Unknown: upstream did not answer, and has not lately allowed this caller. It should get the request.
	Unknown Verdict = iota
	// Refused: upstream did not say yes. It should get the request, and refuse it in its own words.
	Refused
	// Allowed: upstream said yes within the last 10 seconds.
	Allowed
	// Graced: upstream did not answer, and said yes within the grace period.
	Graced
)

// Upstream is the API server that decides.
type Upstream struct {
	Server *url.URL
	// Transport must add no credentials of Breakwater's.
	Transport http.RoundTripper
	// Restarting reports whether it has yet to load its roles, so that its no means nothing.
	Restarting func(context.Context) bool
}

// Checker checks callers against one upstream.
type Checker struct {
	ctx      context.Context
	upstream Upstream
	grace    time.Duration
	reviews  *prometheus.CounterVec

	mu        sync.Mutex
	callers   *lru.Cache // caller.ID to *callerEntry
	decisions *lru.Cache // question to *decision
	pending   map[question]*pendingReview
}

type question struct {
	caller caller.ID
	// method is GET or HEAD, which RBAC tells apart.
	method, path string
}

func questionOf(r *http.Request) question {
	// The clone lets go of the request line that the path is cut from.
	return question{caller: caller.IDOf(r), method: strings.Clone(r.Method), path: strings.Clone(r.URL.Path)}
}

// callerEntry is shared by all decisions about one caller. When the API server rejects the token, dropping the entry voids them all.
type callerEntry struct{ tokenExpiry time.Time }

type decision struct {
	entry *callerEntry
	at    time.Time
	// After a failure, the next review waits until retryAt.
	failure error
	retryAt time.Time
}

type pendingReview struct {
	started time.Time
	done    chan struct{}
	answer  answer
	err     error
}

// NewChecker returns a Checker whose reviews end with ctx.
func NewChecker(ctx context.Context, upstream Upstream, grace time.Duration, metrics prometheus.Registerer) *Checker {
	c := &Checker{
		ctx: ctx, upstream: upstream, grace: grace,
		callers: lru.New(maxCallers), decisions: lru.New(maxDecisions), pending: map[question]*pendingReview{},
		reviews: promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "breakwater_access_reviews_total",
			Help: "Checks with the API server of whether a caller may read a document, by result.",
		}, []string{"result"}),
	}
	for _, result := range []answer{allowed, denied, rejected, failed} {
		c.reviews.WithLabelValues(string(result))
	}
	return c
}

// Check decides whether r's caller may get r's path. For Unknown and Graced, the error says why the API server did not.
// A caller who has grace to fall back on waits for [reply.Patience] at most. Any other waits until ctx ends.
func (c *Checker) Check(ctx context.Context, r *http.Request) (Verdict, error) {
	q := questionOf(r)
	review, err := c.begin(q, r)
	if review == nil && err == nil {
		return Allowed, nil
	}
	if review != nil {
		var impatient <-chan time.Time
		if c.hasGrace(q) {
			impatient = time.After(reply.Patience - time.Since(review.started))
		}
		select {
		case <-review.done:
			if err = review.err; err == nil {
				return verdictOf(review.answer), nil
			}
		case <-impatient:
			err = errSlow
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if c.hasGrace(q) {
		return Graced, err
	}
	return Unknown, err
}

func (c *Checker) hasGrace(q question) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lookUp(q).allowsFor(c.grace)
}

func verdictOf(a answer) Verdict {
	if a == allowed {
		return Allowed
	}
	return Refused
}

// Forget drops the decision for a path that turned out to name no document, so that made-up paths take no room.
func (c *Checker) Forget(r *http.Request) {
	c.decisions.Remove(questionOf(r))
}

// begin returns the review to wait for, or why there is none, or neither if a fresh yes stands.
func (c *Checker) begin(q question, r *http.Request) (*pendingReview, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.lookUp(q)
	switch {
	case known.allowsFor(freshFor):
		return nil, nil
	case known != nil && time.Now().Before(known.retryAt):
		return nil, known.failure
	case c.pending[q] != nil:
		return c.pending[q], nil
	case len(c.pending) >= maxReviews:
		return nil, errBusy
	}
	review := &pendingReview{started: time.Now(), done: make(chan struct{})}
	c.pending[q] = review
	// It outlives the request, so that a caller who is told to retry finds the answer.
	go c.run(q, review, caller.Of(r))
	return review, nil
}

func (c *Checker) run(q question, review *pendingReview, who caller.Caller) {
	ctx, cancel := context.WithTimeout(c.ctx, reviewTimeout)
	defer cancel()
	restarting := c.upstream.Restarting(ctx) // Asked first, as it may finish starting during the review.
	review.answer, review.err = c.ask(ctx, who, q)
	if restarting && (review.answer == denied || review.answer == rejected) {
		review.answer, review.err = failed, errRestarting
	}
	c.reviews.WithLabelValues(string(review.answer)).Inc()

	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(review.done)
	delete(c.pending, q)
	switch review.answer {
	case allowed:
		entry := c.entryOf(q.caller)
		if entry == nil {
			entry = &callerEntry{tokenExpiry: who.Expiry()}
			c.callers.Add(q.caller, entry)
		}
		c.decisions.Add(q, &decision{entry: entry, at: review.started})
	case denied:
		c.decisions.Remove(q)
	case rejected:
		c.callers.Remove(q.caller)
	case failed:
		if known := c.lookUp(q); known != nil {
			pause := failurePause
			if throttle, ok := errors.AsType[throttled](review.err); ok {
				pause = throttle.pause
			}
			known.failure, known.retryAt = review.err, time.Now().Add(wait.Jitter(pause, 0.5))
		}
	}
}

func (c *Checker) entryOf(id caller.ID) *callerEntry {
	if entry, found := c.callers.Get(id); found {
		return entry.(*callerEntry)
	}
	return nil
}

// lookUp returns upstream's last yes to q, unless it has since said no.
func (c *Checker) lookUp(q question) *decision {
	if d, found := c.decisions.Get(q); found && d.(*decision).entry == c.entryOf(q.caller) {
		return d.(*decision)
	}
	return nil
}

func (d *decision) allowsFor(age time.Duration) bool {
	if d == nil || time.Since(d.at) >= age {
		return false
	}
	return d.entry.tokenExpiry.IsZero() || time.Now().Before(d.entry.tokenExpiry)
}
