package guard

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"

	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/replay"
)

const (
	maxRepeats = 5
	// firstPause doubles with each repeat, and jitter adds up to as much again.
	firstPause = 25 * time.Millisecond
	// retryWindow is the deadline of a caller that states none. Clients commonly give up after 32 s.
	retryWindow = 30 * time.Second
)

// RetryScope says which requests [WebhookRetry] may repeat. It is a value of --retry-webhooks.
type RetryScope string

const (
	// RetryDryRuns repeats only requests that store nothing.
	RetryDryRuns RetryScope = "dry-run"
	// RetryAll also repeats real writes that admission stopped.
	RetryAll RetryScope = "all"
)

// retryLimit is the limit that kept a request from being repeated again.
type retryLimit struct{ label, text string }

func tooLarge() retryLimit    { return retryLimit{"body", "there was no room to hold its body"} }
func outOfTime() retryLimit   { return retryLimit{"deadline", "another try would outlast its timeout"} }
func budgetSpent() retryLimit { return retryLimit{"budget", "the webhook's retry budget is spent"} }
func outOfTries() retryLimit  { return retryLimit{"tries", "it has had all its tries"} }

// WebhookRetry repeats a request when upstream says that it could not call an admission webhook.
type WebhookRetry struct {
	Config
	scope    RetryScope
	webhooks *webhookLedger

	// logLimit keeps a dead webhook from flooding the log.
	logLimit  rate.Sometimes
	failures  prometheus.Counter
	repeats   *prometheus.CounterVec
	abandoned *prometheus.CounterVec
}

// NewWebhookRetry returns the guard and registers its metrics.
func NewWebhookRetry(config Config, scope RetryScope) *WebhookRetry {
	metrics := promauto.With(config.Metrics)
	g := &WebhookRetry{
		Config:   config,
		scope:    scope,
		webhooks: newWebhookLedger(),
		logLimit: rate.Sometimes{First: 10, Interval: 10 * time.Second},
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
	for _, reason := range []retryLimit{tooLarge(), outOfTime(), budgetSpent(), outOfTries()} {
		g.abandoned.WithLabelValues(reason.label)
	}
	return g
}

// Failures returns the webhooks that have failed repeatedly of late.
func (g *WebhookRetry) Failures() []diagnose.WebhookFailure { return g.webhooks.failing() }

// Wrap puts the guard in front of next.
func (g *WebhookRetry) Wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		t, ok := g.parseWrite(req)
		if !ok {
			return next.RoundTrip(req)
		}
		return g.sendUntilAnswered(next, req, t)
	})
}

// mayRepeat reports whether a failed webhook call leaves a request safe to send again.
func (g *WebhookRetry) mayRepeat(req *http.Request, t target, recording *replay.Recording) bool {
	// A collection delete may have removed some objects before it failed.
	if g.scope == RetryAll && t.verb != "deletecollection" {
		return true
	}
	if req.Method != http.MethodDelete {
		return isDryRun(req.URL.Query()["dryRun"])
	}
	options, err := sentOptions(req, recording)
	return err == nil && isDryRun(options.DryRun)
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
	attempt, recording := replay.Record(req)
	defer recording.Release()
	pauses := wait.Backoff{Duration: firstPause, Factor: 2, Jitter: 1, Steps: maxRepeats}
	// repeatedFor holds the webhook that each repeat was made for.
	var repeatedFor []string
	for {
		began := time.Now()
		resp, failure, err := g.try(next, attempt, t)
		if failure == nil || !failure.transient || len(repeatedFor) == 0 && !g.mayRepeat(req, t, recording) {
			g.countRepeats(resp, t, repeatedFor)
			return resp, err
		}
		if len(repeatedFor) == 0 {
			g.webhooks.earn(failure.webhook)
		} else {
			g.repeats.WithLabelValues("failed").Inc()
		}

		pause := pauses.Step()
		body, whole := recording.Body()
		var reason retryLimit
		switch {
		case !whole:
			reason = tooLarge()
		case len(repeatedFor) == maxRepeats:
			reason = outOfTries()
		case time.Until(deadline) < pause+time.Since(began):
			// Upstream's error names the webhook, and a timeout would not.
			reason = outOfTime()
		case !g.webhooks.spend(failure.webhook):
			reason = budgetSpent()
		default:
			resp.Body.Close()
			if !delay.Sleep(req.Context(), pause) {
				return nil, req.Context().Err()
			}
			repeatedFor = append(repeatedFor, failure.webhook)
			if attempt = withBody(req, body); stated {
				setTimeout(attempt, time.Until(deadline))
			}
			continue
		}
		g.abandon(resp, t, *failure, len(repeatedFor)+1, reason)
		return resp, nil
	}
}

// countRepeats accounts for the repeats that led to a final reply, which is nil after a transport error.
func (g *WebhookRetry) countRepeats(resp *http.Response, t target, repeatedFor []string) {
	if len(repeatedFor) == 0 {
		return
	}
	outcome := "failed"
	if resp != nil && resp.StatusCode < http.StatusInternalServerError && resp.StatusCode != http.StatusTooManyRequests {
		outcome = "recovered"
		g.webhooks.refund(repeatedFor)
	}
	g.repeats.WithLabelValues(outcome).Inc()
	webhook, tries := repeatedFor[len(repeatedFor)-1], len(repeatedFor)+1
	g.Log.Info("Repeated a request after a failed webhook call", "webhook", webhook, "object", oneLine(t.object(t.name).String()), "tries", tries, "outcome", outcome)
	if resp != nil {
		warn(resp, "sent this request %d times, because the API server could not call webhook %q", tries, webhook)
	}
}

func (g *WebhookRetry) abandon(resp *http.Response, t target, failure callFailure, tries int, reason retryLimit) {
	g.abandoned.WithLabelValues(reason.label).Inc()
	g.logLimit.Do(func() {
		g.Log.Info("Passed on a failed webhook call", "webhook", failure.webhook, "object", oneLine(t.object(t.name).String()), "tries", tries, "limit", reason.label, "cause", failure.cause)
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
