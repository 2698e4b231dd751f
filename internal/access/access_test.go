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

// upstream answers every read the same way, and every SelfSubjectAccessReview too.
type upstream struct {
	mu            sync.Mutex
	read, review  canned
	seen, reviews []*http.Request

	restarting atomic.Bool
}

// canned is a reply. With no status the connection fails.
type canned struct {
	status int
	delay  time.Duration
	// gateway leaves out the headers that only the API server sets.
	gateway bool
	allowed bool
}

const yes, no = http.StatusNotAcceptable, http.StatusForbidden

func (u *upstream) set(status int, delay time.Duration) {
	u.setBoth(canned{status: status, delay: delay}, canned{})
}

func (u *upstream) setBoth(read, review canned) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.read, u.review = read, review
}

func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	u.mu.Lock()
	reply := u.read
	if r.Method == http.MethodPost {
		reply, u.reviews = u.review, append(u.reviews, r)
	} else {
		u.seen = append(u.seen, r)
	}
	u.mu.Unlock()
	select {
	case <-time.After(reply.delay):
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
	if reply.status == 0 {
		return nil, errors.New("connection refused")
	}
	header := http.Header{"Retry-After": {"30"}}
	if !reply.gateway {
		header.Set("Audit-Id", "1")
		header.Set("X-Kubernetes-PF-FlowSchema-UID", "1")
	}
	body := fmt.Sprintf(`{"status":{"allowed":%t}}`, reply.allowed)
	return &http.Response{StatusCode: reply.status, Header: header, Body: io.NopCloser(strings.NewReader(body))}, nil
}

type fixture struct {
	*upstream
	*Checker
	t *testing.T
}

func run(t *testing.T, test func(fixture)) {
	synctest.Test(t, func(t *testing.T) {
		u := &upstream{read: canned{status: yes}}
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
	if got, err := f.Check(f.t.Context(), r); got != want {
		f.t.Errorf("%s: got the verdict %d (%v), want %d", path, got, err, want)
	}
}

func TestARevocationTakesTenSecondsAtMost(t *testing.T) {
	run(t, func(f fixture) {
		f.set(yes, time.Second)
		f.expect(Allowed, "a", "/apis")
		f.set(no, 0)
		time.Sleep(8 * time.Second)
		f.expect(Allowed, "a", "/apis")
		time.Sleep(time.Second)
		f.expect(Refused, "a", "/apis")
		f.set(0, 0)
		f.expect(Unknown, "a", "/apis")
	})
}

func TestPromise2AYesCoversOneCallerAndOnePath(t *testing.T) {
	run(t, func(f fixture) {
		f.expect(Allowed, "a", "/apis", "Impersonate-Group", "x", "X-Remote-User", "admin", "Cookie", "c")
		if sent := f.seen[0].Header; sent.Get("Impersonate-Group") != "x" || sent.Get("Authorization") != "Bearer a" || sent.Get("X-Remote-User")+sent.Get("Cookie") != "" {
			f.t.Errorf("the review carried %v", sent)
		}
		f.set(no, 0)
		f.expect(Allowed, "a", "/apis", "Impersonate-Group", "x")
		f.expect(Refused, "a", "/api", "Impersonate-Group", "x")
		f.expect(Refused, "b", "/apis", "Impersonate-Group", "x")
		f.expect(Refused, "a", "/apis")
		head := httptest.NewRequest(http.MethodHead, "/apis", nil)
		head.Header = f.seen[0].Header
		if got, _ := f.Check(f.t.Context(), head); got != Refused {
			f.t.Errorf("HEAD got the verdict %d", got)
		}
		f.expect(Refused, "a", "/apis", "Impersonate-Group", "x", "Impersonate-Group", "y")
	})
}

func TestGrace(t *testing.T) {
	for name, fail := range map[string]func(fixture){
		"dead":      func(f fixture) { f.set(0, 0) },
		"failing":   func(f fixture) { f.set(http.StatusInternalServerError, 0) },
		"throttled": func(f fixture) { f.set(http.StatusTooManyRequests, 0) },
		"starting":  func(f fixture) { f.set(http.StatusForbidden, 0); f.restarting.Store(true) },
		"slow":      func(f fixture) { f.set(0, 9*time.Second) },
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
		f.set(http.StatusUnauthorized, 0)
		f.expect(Refused, "a", "/api")
		f.set(0, 0)
		f.expect(Unknown, "a", "/apis")
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	run(t, func(f fixture) {
		f.expect(Allowed, "a", "/apis")
		f.set(http.StatusTooManyRequests, 0)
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
		f.set(http.StatusUnauthorized, 0)
		for i := range 500 {
			f.expect(Refused, fmt.Sprint(i), "/apis")
		}
		if f.callers.Len() != 1 || f.decisions.Len() != 1 || len(f.pending) != 0 {
			f.t.Errorf("it holds %d callers, %d decisions and %d reviews", f.callers.Len(), f.decisions.Len(), len(f.pending))
		}
	})
}

func TestWhatCountsAsAnAnswer(t *testing.T) {
	hanging, says := canned{status: yes, delay: time.Hour}, func(allowed bool) canned { return canned{status: http.StatusCreated, allowed: allowed} }
	for name, c := range map[string]struct {
		read, review canned
		want         Verdict
		reviews      int
	}{
		"a hanging webhook is never met":      {read: canned{status: yes}, review: hanging, want: Allowed},
		"the v3 index ignores Accept":         {read: canned{status: http.StatusNotModified}, want: Allowed},
		"a dead API behind the authorizer":    {read: canned{status: http.StatusServiceUnavailable}, want: Allowed},
		"a gateway's own 406":                 {read: canned{status: yes, gateway: true}, review: says(false), want: Refused, reviews: 1},
		"a gateway's login page":              {read: canned{status: http.StatusOK, gateway: true}, review: canned{status: http.StatusOK}, want: Refused, reviews: 1},
		"a gateway's own 503":                 {read: canned{status: http.StatusServiceUnavailable, gateway: true}, want: Unknown, reviews: 1},
		"a backend that hangs":                {read: hanging, review: says(true), want: Allowed, reviews: 1},
		"a backend's 500":                     {read: canned{status: http.StatusInternalServerError}, review: says(true), want: Allowed, reviews: 1},
		"a slow read and a forbidden review":  {read: canned{status: yes, delay: 5 * time.Second}, review: canned{status: no}, want: Allowed, reviews: 1},
		"throttling is not met with a review": {read: canned{status: http.StatusTooManyRequests}, review: says(true), want: Unknown},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f fixture) {
				f.setBoth(c.read, c.review)
				f.expect(c.want, "a", "/openapi/v2")
				if accept := f.seen[0].Header.Get("Accept"); len(f.upstream.reviews) != c.reviews || accept != unservableType {
					f.t.Errorf("it sent %d reviews, and a read that accepts %q", len(f.upstream.reviews), accept)
				}
			})
		})
	}
}
