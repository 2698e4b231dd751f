package access

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const grace = 15 * time.Minute

// upstream answers every review the same way.
type upstream struct {
	mu      sync.Mutex
	status  int
	allowed bool
	delay   time.Duration
	seen    []http.Header

	restarting atomic.Bool
}

func (u *upstream) set(status int, allowed bool, delay time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.status, u.allowed, u.delay = status, allowed, delay
}

func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	u.mu.Lock()
	u.seen = append(u.seen, r.Header)
	status, allowed, delay := u.status, u.allowed, u.delay
	u.mu.Unlock()
	time.Sleep(delay)
	if status == 0 {
		return nil, errors.New("connection refused")
	}
	body := fmt.Sprintf(`{"status":{"allowed":%t}}`, allowed)
	return &http.Response{StatusCode: status, Header: http.Header{"Retry-After": {"30"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

type fixture struct {
	*upstream
	*Checker
	t *testing.T
}

func run(t *testing.T, test func(fixture)) {
	synctest.Test(t, func(t *testing.T) {
		u := &upstream{status: http.StatusCreated, allowed: true}
		test(fixture{u, NewChecker(t.Context(), Upstream{
			Server: &url.URL{Scheme: "https", Host: "upstream"}, Transport: u, Restarting: func(context.Context) bool { return u.restarting.Load() },
		}, grace, prometheus.NewRegistry()), t})
		time.Sleep(time.Minute) // Reviews outlive their requests.
	})
}

func (f fixture) expect(want Verdict, token, path string, headers ...string) {
	f.t.Helper()
	r := httptest.NewRequest(http.MethodGet, path, nil)
	r.Header.Set("Authorization", "Bearer "+token)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	if got, err := f.Check(r); got != want {
		f.t.Errorf("%s: got the verdict %d (%v), want %d", path, got, err, want)
	}
}

func TestARevocationTakesTenSecondsAtMost(t *testing.T) {
	run(t, func(f fixture) {
		f.set(http.StatusCreated, true, time.Second)
		f.expect(Allowed, "a", "/apis")
		f.set(http.StatusCreated, false, 0)
		time.Sleep(8 * time.Second)
		f.expect(Allowed, "a", "/apis")
		time.Sleep(time.Second)
		f.expect(Refused, "a", "/apis")
		f.set(0, false, 0)
		f.expect(Unknown, "a", "/apis")
	})
}

func TestPromise2AYesCoversOneCallerAndOnePath(t *testing.T) {
	run(t, func(f fixture) {
		f.expect(Allowed, "a", "/apis", "Impersonate-Group", "x", "X-Remote-User", "admin", "Cookie", "c")
		if sent := f.seen[0]; sent.Get("Impersonate-Group") != "x" || sent.Get("Authorization") != "Bearer a" || sent.Get("X-Remote-User")+sent.Get("Cookie") != "" {
			f.t.Errorf("the review carried %v", sent)
		}
		f.set(http.StatusCreated, false, 0)
		f.expect(Allowed, "a", "/apis", "Impersonate-Group", "x")
		f.expect(Refused, "a", "/api", "Impersonate-Group", "x")
		f.expect(Refused, "b", "/apis", "Impersonate-Group", "x")
		f.expect(Refused, "a", "/apis")
		head := httptest.NewRequest(http.MethodHead, "/apis", nil)
		head.Header = Credentials(f.seen[0])
		if got, _ := f.Check(head); got != Refused {
			f.t.Errorf("HEAD got the verdict %d", got)
		}
		f.expect(Refused, "a", "/apis", "Impersonate-Group", "x", "Impersonate-Group", "y")
	})
}

func TestGrace(t *testing.T) {
	for name, fail := range map[string]func(fixture){
		"dead":      func(f fixture) { f.set(0, false, 0) },
		"failing":   func(f fixture) { f.set(http.StatusInternalServerError, true, 0) },
		"throttled": func(f fixture) { f.set(http.StatusTooManyRequests, true, 0) },
		"starting":  func(f fixture) { f.set(http.StatusForbidden, false, 0); f.restarting.Store(true) },
		"slow":      func(f fixture) { f.set(0, false, 9*time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f fixture) {
				expiring := "h." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(time.Minute).Unix())) + ".s"
				f.expect(Allowed, "a", "/apis")
				f.expect(Allowed, expiring, "/apis")
				fail(f)
				time.Sleep(freshFor)
				f.expect(Graced, "a", "/apis")
				f.expect(Graced, expiring, "/apis")
				f.expect(Unknown, "stranger", "/apis")
				time.Sleep(time.Minute)
				f.expect(Graced, "a", "/apis")
				f.expect(Unknown, expiring, "/apis")
				time.Sleep(grace)
				f.expect(Unknown, "a", "/apis")
			})
		})
	}
}

func TestARejectedTokenLosesAllItsGrace(t *testing.T) {
	run(t, func(f fixture) {
		f.expect(Allowed, "a", "/apis")
		f.set(http.StatusUnauthorized, false, 0)
		f.expect(Refused, "a", "/api")
		f.set(0, false, 0)
		f.expect(Unknown, "a", "/apis")
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	run(t, func(f fixture) {
		f.expect(Allowed, "a", "/apis")
		f.set(http.StatusTooManyRequests, false, 0)
		time.Sleep(freshFor)
		for range 29 {
			f.expect(Graced, "a", "/apis")
			time.Sleep(time.Second)
		}
		if len(f.seen) != 2 {
			f.t.Errorf("upstream got %d reviews, want 2", len(f.seen))
		}
	})
}

func TestMadeUpTokensTakeNoRoom(t *testing.T) {
	run(t, func(f fixture) {
		f.expect(Allowed, "a", "/apis")
		f.set(http.StatusUnauthorized, false, 0)
		for i := range 500 {
			f.expect(Refused, fmt.Sprint(i), "/apis")
		}
		if f.callers.Len() != 1 || f.decisions.Len() != 1 || len(f.pending) != 0 {
			f.t.Errorf("it holds %d callers, %d decisions and %d reviews", f.callers.Len(), f.decisions.Len(), len(f.pending))
		}
	})
}

func FuzzTokenExpiry(f *testing.F) {
	f.Add([]byte(`{"exp":1700000000}`))
	f.Add([]byte(`{"exp":-1e300}`))
	f.Fuzz(func(t *testing.T, claims []byte) {
		expiry := tokenExpiry("Bearer h." + base64.RawURLEncoding.EncodeToString(claims) + ".s")
		if !expiry.IsZero() && (expiry.Unix() < 1 || expiry.Unix() > 1<<40) {
			t.Errorf("%s gave %v", claims, expiry)
		}
	})
}
