package guard

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/diagnose"
)

const (
	maxRepeats = 5
	// firstPause doubles with each repeat, and jitter adds up to as much again.
	firstPause = 25 * time.Millisecond
	// retryWindow is the deadline of a caller that states none. Clients commonly give up after 32 s.
	retryWindow = 30 * time.Second
	// maxHeldBytes bounds the bodies of all requests that may yet be repeated.
	maxHeldBytes = 32 << 20
)

// RetryScope says which requests [WebhookRetry] may repeat.
type RetryScope int

const (
	// RetryDryRuns repeats only requests that store nothing.
	RetryDryRuns RetryScope = iota
	// RetryAll also repeats real writes that admission stopped.
	RetryAll
)

// obstacle is why a request was not repeated again.
type obstacle struct{ label, text string }

func tooLarge() obstacle    { return obstacle{"body", "there was no room to hold its body"} }
func outOfTime() obstacle   { return obstacle{"deadline", "another try would outlast its timeout"} }
func budgetSpent() obstacle { return obstacle{"budget", "the webhook's retry budget is spent"} }
func outOfTries() obstacle  { return obstacle{"tries", "it has had all its tries"} }

// WebhookRetry repeats a request when upstream says that it could not call an admission webhook.
type WebhookRetry struct {
	router
	scope    RetryScope
	webhooks *webhookLedger
	held     *semaphore.Weighted

	log klog.Logger
	// seldom keeps a dead webhook from flooding the log.
	seldom    rate.Sometimes
	failures  prometheus.Counter
	repeats   *prometheus.CounterVec
	abandoned *prometheus.CounterVec
}

// NewWebhookRetry returns the guard and registers its metrics.
func NewWebhookRetry(config Config, scope RetryScope) *WebhookRetry {
	metrics := promauto.With(config.Metrics)
	g := &WebhookRetry{
		router:   newRouter(config.PathPrefix),
		scope:    scope,
		webhooks: newWebhookLedger(),
		held:     semaphore.NewWeighted(maxHeldBytes),
		log:      config.Log,
		seldom:   rate.Sometimes{First: 10, Interval: 10 * time.Second},
		failures: metrics.NewCounter(prometheus.CounterOpts{
			Name: "breakwater_webhook_failures_total",
			Help: "Replies in which upstream said that it could not call an admission webhook.",
		}),
		repeats: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "breakwater_webhook_retries_total",
			Help: "Repeats of a request after a failed webhook call, by whether the repeat got an answer from admission.",
		}, []string{"outcome"}),
		abandoned: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "breakwater_webhook_retries_abandoned_total",
			Help: "Repeatable requests whose failed webhook call was passed on to the caller, by the limit that was reached.",
		}, []string{"reason"}),
	}
	g.repeats.WithLabelValues("recovered")
	g.repeats.WithLabelValues("failed")
	for _, reason := range []obstacle{tooLarge(), outOfTime(), budgetSpent(), outOfTries()} {
		g.abandoned.WithLabelValues(reason.label)
	}
	return g
}

// Failures returns the webhooks that have failed repeatedly of late.
func (g *WebhookRetry) Failures() []diagnose.WebhookFailure { return g.webhooks.failing() }

// Wrap puts the guard in front of next.
func (g *WebhookRetry) Wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		t, ok := g.write(req)
		if !ok {
			return next.RoundTrip(req)
		}
		req, repeatable := g.mayRepeat(req, t)
		if !repeatable {
			resp, _, err := g.try(next, req, t)
			return resp, err
		}
		return g.sendUntilAnswered(next, req, t)
	})
}

// mayRepeat reports whether a failed webhook call leaves a request safe to send again.
func (g *WebhookRetry) mayRepeat(req *http.Request, t target) (*http.Request, bool) {
	// A collection delete may have removed some objects before it failed.
	if g.scope == RetryAll && t.verb != "deletecollection" {
		return req, true
	}
	if req.Method != http.MethodDelete {
		return req, isDryRun(req.URL.Query()["dryRun"])
	}
	body, req, whole := peekRequest(req, maxOptionsBytes)
	if !whole {
		return req, false
	}
	options, err := parseDeleteOptions(req, body)
	return req, err == nil && isDryRun(options.DryRun)
}

// try sends a request once, and returns the webhook call that failed, if one did.
func (g *WebhookRetry) try(next http.RoundTripper, req *http.Request, t target) (*http.Response, *callFailure, error) {
	resp, err := next.RoundTrip(req)
	if err != nil {
		return nil, nil, err
	}
	if succeeded(resp) {
		g.webhooks.passed(t)
	}
	if resp.StatusCode != http.StatusInternalServerError {
		return resp, nil, nil
	}
	failure := parseCallFailure(statusOf(resp))
	if failure != nil {
		g.failures.Inc()
		g.webhooks.failed(*failure, t)
	}
	return resp, failure, nil
}

func (g *WebhookRetry) sendUntilAnswered(next http.RoundTripper, req *http.Request, t target) (*http.Response, error) {
	deadline, stated := deadlineOf(req)
	attempt, recorded := record(req, g.held)
	defer recorded.discard()
	// charged holds the webhook that each repeat was made for.
	var charged []string
	for {
		began := time.Now()
		resp, failure, err := g.try(next, attempt, t)
		if failure == nil || !failure.transient {
			g.settle(resp, t, charged)
			return resp, err
		}
		if len(charged) == 0 {
			g.webhooks.earn(failure.webhook)
		} else {
			g.repeats.WithLabelValues("failed").Inc()
		}

		pause := wait.Jitter(firstPause<<len(charged), 1)
		body, whole := recorded.body()
		var reason obstacle
		switch {
		case !whole:
			reason = tooLarge()
		case len(charged) == maxRepeats:
			reason = outOfTries()
		case time.Until(deadline) < pause+time.Since(began):
			// Upstream's error names the webhook, and a timeout would not.
			reason = outOfTime()
		case !g.webhooks.spend(failure.webhook):
			reason = budgetSpent()
		default:
			resp.Body.Close()
			if err := sleep(req.Context(), pause); err != nil {
				return nil, err
			}
			charged = append(charged, failure.webhook)
			if attempt = withBody(req, body); stated {
				setTimeout(attempt, time.Until(deadline))
			}
			continue
		}
		g.abandon(resp, t, *failure, len(charged)+1, reason)
		return resp, nil
	}
}

// settle accounts for the repeats that led to a final reply, which is nil after a transport error.
func (g *WebhookRetry) settle(resp *http.Response, t target, charged []string) {
	if len(charged) == 0 {
		return
	}
	outcome := "failed"
	if resp != nil && resp.StatusCode < http.StatusInternalServerError && resp.StatusCode != http.StatusTooManyRequests {
		outcome = "recovered"
		g.webhooks.refund(charged)
	}
	g.repeats.WithLabelValues(outcome).Inc()
	webhook, tries := charged[len(charged)-1], len(charged)+1
	g.log.Info("Repeated a request after a failed webhook call", "webhook", webhook, "object", oneLine(t.object(t.name).String()), "tries", tries, "outcome", outcome)
	if resp != nil {
		warn(resp, "sent this request %d times, because the API server could not call webhook %q", tries, webhook)
	}
}

func (g *WebhookRetry) abandon(resp *http.Response, t target, failure callFailure, tries int, reason obstacle) {
	g.abandoned.WithLabelValues(reason.label).Inc()
	g.seldom.Do(func() {
		g.log.Info("Passed on a failed webhook call", "webhook", failure.webhook, "object", oneLine(t.object(t.name).String()), "tries", tries, "limit", reason.label, "cause", failure.cause)
	})
	warn(resp, "gave up on this request after try %d at webhook %q: %s", tries, failure.webhook, reason.text)
}

// deadlineOf returns when a caller gives up, and whether its timeout parameter says so.
func deadlineOf(req *http.Request) (deadline time.Time, stated bool) {
	timeout, err := time.ParseDuration(req.URL.Query().Get("timeout"))
	if stated = err == nil && timeout > 0; !stated {
		timeout = retryWindow
	}
	deadline = time.Now().Add(timeout)
	if limit, ok := req.Context().Deadline(); ok && limit.Before(deadline) {
		deadline = limit
	}
	return deadline, stated
}

func setTimeout(req *http.Request, timeout time.Duration) {
	query := req.URL.Query()
	query.Set("timeout", max(timeout.Truncate(time.Millisecond), time.Millisecond).String())
	req.URL.RawQuery = query.Encode()
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
