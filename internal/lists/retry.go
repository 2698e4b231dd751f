package lists

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/wait"

	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/status"
)

const (
	maxRepeats  = 2
	repeatPause = 200 * time.Millisecond
	// A failure that took longer than this is a server that struggles, and not a blip.
	quickFailure = 3 * time.Second

	// Each failure costs one credit and each success earns a quarter. Reads are repeated only
	// above half of the most, so repeats stop after ten while over a fifth of all reads fail.
	maxCredit, creditPerSuccess = 20, 0.25
)

// The API server and etcd word an overload like this, under a plain 500.
var overloadWords = regexp.MustCompile(`(?i)timed out|timeout|deadline exceeded|too many requests|overload|ResourceExhausted`)

// retrier repeats a read that met a passing error, which client-go does only if the reply has Retry-After.
type retrier struct {
	next              http.RoundTripper
	recovered, failed prometheus.Counter

	mu     sync.Mutex
	credit float64
}

func newRetrier(next http.RoundTripper, metrics prometheus.Registerer) *retrier {
	results := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "breakwater_read_retries_total", Help: "Reads that were sent again after a passing error, by result.",
	}, []string{"result"})
	return &retrier{next: next, credit: maxCredit, recovered: results.WithLabelValues("recovered"), failed: results.WithLabelValues("failed")}
}

func (t *retrier) RoundTrip(r *http.Request) (*http.Response, error) {
	deadline := time.Now().Add(time.Minute)
	for repeats := 0; ; repeats++ {
		started := time.Now()
		response, err := t.next.RoundTrip(r)
		if err != nil {
			return nil, err
		}
		failed := response.StatusCode >= http.StatusInternalServerError || response.StatusCode == http.StatusTooManyRequests
		hasCredit := t.account(failed)
		if failed && repeats == 0 {
			if timeout, err := time.ParseDuration(r.URL.Query().Get("timeout")); err == nil && timeout > 0 {
				deadline = started.Add(timeout / 2)
			}
		}
		pause := wait.Jitter(repeatPause<<repeats, 1)
		if !failed || !hasCredit || repeats == maxRepeats || r.ContentLength != 0 ||
			time.Since(started) > quickFailure || time.Now().Add(pause).After(deadline) || !isPassing(response) {
			t.report(response, repeats, failed)
			return response, nil
		}
		response.Body.Close()
		if !delay.Sleep(r.Context(), pause) {
			return nil, r.Context().Err()
		}
	}
}

// account notes an outcome, and reports whether there is credit for a repeat.
func (t *retrier) account(failed bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if failed {
		t.credit = max(t.credit-1, 0)
	} else {
		t.credit = min(t.credit+creditPerSuccess, maxCredit)
	}
	return t.credit >= maxCredit/2
}

func (t *retrier) report(response *http.Response, repeats int, failed bool) {
	switch {
	case repeats == 0:
	case failed:
		t.failed.Inc()
	default:
		t.recovered.Inc()
		status.Warn(response.Header, "this read failed with a passing error, and was sent again")
	}
}

// isPassing reads the start of the body, and puts it back.
func isPassing(response *http.Response) bool {
	code := response.StatusCode
	if code != http.StatusInternalServerError && code != http.StatusBadGateway && code != http.StatusServiceUnavailable || response.Header.Get("Retry-After") != "" {
		return false
	}
	start, err := io.ReadAll(io.LimitReader(response.Body, maxErrorBody))
	response.Body = joinedBody{Reader: io.MultiReader(bytes.NewReader(start), response.Body), Closer: response.Body}
	return err == nil && !overloadWords.Match(start)
}

type joinedBody struct {
	io.Reader
	io.Closer
}
