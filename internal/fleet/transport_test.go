package fleet

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/front"
)

func TestALoanKeepsToATokenUntilAnotherDoesBetter(t *testing.T) {
	var l loan
	answers := map[string]int{"argo": 200, "next": 200, "weak": 403, "expired": 401}
	read := func(wantStatus int, wantSent ...string) {
		t.Helper()
		var sent []string
		response, err := l.send(httptest.NewRequest(http.MethodGet, "/apis", nil), func(r *http.Request) (*http.Response, error) {
			sent = append(sent, r.Header.Get("Authorization"))
			return &http.Response{StatusCode: answers[sent[len(sent)-1]], Body: http.NoBody}, nil
		})
		must(t, err)
		defer response.Body.Close()
		if response.StatusCode != wantStatus || !slices.Equal(sent, wantSent) {
			t.Errorf("got %d with %q, want %d with %q", response.StatusCode, sent, wantStatus, wantSent)
		}
	}
	l.lend("weak")
	read(403, "weak")
	l.lend("expired")
	read(403, "weak", "expired")
	read(403, "weak")
	l.lend("argo")
	read(200, "weak", "argo")
	l.lend("weak")
	read(200, "argo")
	l.lend("next")
	answers["argo"] = 401
	read(200, "argo", "next")
	read(200, "next")
}

func TestAReadWaitsForALoan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l loan
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := l.borrow(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with nothing lent: %v", err)
		}
		time.AfterFunc(time.Hour, func() { l.lend("late") })
		if token, err := l.borrow(t.Context()); token != "late" {
			t.Errorf("got %q, %v", token, err)
		}
	})
}

func TestOnlyAnAnswerFromTheClustersOwnAPIProvesACaller(t *testing.T) {
	s := &session{address: address{prefix: "/k8s/a"}}
	for _, test := range []struct {
		path   string
		status int
		want   bool
	}{
		{"/k8s/a/api", 200, true}, {"/k8s/a/apis/apps/v1", 304, true}, {"/k8s/a/openapi/v2", 406, true},
		{"/k8s/a/version", 200, false}, {"/k8s/a/api", 401, false}, {"/k8s/a/api", 403, false}, {"/k8s/a/api", 302, false},
		{"/k8s/a/api", 503, false}, {"/k8s/a/clusters/b/api", 200, false}, {"/k8s/a/api/../../b/api", 200, false},
	} {
		if got := s.provesCaller(httptest.NewRequest(http.MethodGet, test.path, nil), test.status); got != test.want {
			t.Errorf("%d for %s: got %t", test.status, test.path, got)
		}
	}
	for authorization, want := range map[string]bool{"Bearer token": true, "Bearer ": false, "Bearer  token": false, "Basic dTpw": false} {
		if got := s.provesCaller(withAuthorization(httptest.NewRequest(http.MethodGet, "/k8s/a/version", nil), authorization), 200); got != want {
			t.Errorf("/version with %q: got %t", authorization, got)
		}
	}
}

func TestOnlyItsHolderGetsASecretsCertificate(t *testing.T) {
	s := &session{}
	s.link.Store(&link{certificate: &caller.Certificate{Fingerprint: sha256.Sum256([]byte("the Secret's"))}})
	for shown, want := range map[string]bool{"the Secret's": true, "another": false, "": false} {
		r := httptest.NewRequest(http.MethodGet, "https://a.test/api", nil)
		if shown != "" {
			r.TLS.PeerCertificates = []*x509.Certificate{{Raw: []byte(shown)}}
		}
		if got := caller.HasCertificate(s.adapt(r)); got != want {
			t.Errorf("a caller who shows %q gets it: %t", shown, got)
		}
	}
}

func TestOwnReadsStayInsideTheirCluster(t *testing.T) {
	s := &session{address: address{"rancher.test:443", "/k8s/a"}}
	s.link.Store(&link{authorization: "Bearer own", own: roundTripper(func(r *http.Request) (*http.Response, error) {
		return &http.Response{Request: r, Body: http.NoBody}, nil
	})})
	for url, allowed := range map[string]bool{
		"https://Rancher.test/k8s/a/apis": true, "http://rancher.test:443/k8s/a/apis": false, "https://other.test/k8s/a/apis": false,
		"https://rancher.test:8443/k8s/a/apis": false, "https://rancher.test/k8s/b/apis": false, "https://rancher.test/k8s/a/../b/apis": false,
	} {
		response, err := s.sendOwn(httptest.NewRequest(http.MethodGet, url, nil))
		if (err == nil) != allowed {
			t.Errorf("%s: %v", url, err)
		}
		if err == nil {
			response.Body.Close()
			if sent := response.Request.Header.Get("Authorization"); sent != "Bearer own" {
				t.Errorf("%s was read with %q", url, sent)
			}
		}
	}
}

// hanging never answers.
var hanging = roundTripper(func(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, context.Cause(r.Context())
})

func timeRequest(ctx context.Context, c *reach, next http.RoundTripper) (time.Duration, error) {
	started := time.Now()
	response, err := c.sendForCaller(next, httptest.NewRequestWithContext(ctx, http.MethodGet, "/api", nil))
	if err == nil {
		response.Body.Close()
	}
	return time.Since(started), err
}

func TestOnlyAFailureToConnectMakesAClusterUnreachable(t *testing.T) {
	var c reach
	for _, step := range []struct {
		err  error
		want string
	}{{context.Canceled, ""}, {front.ConnectError{Cause: errors.New("refused")}, "refused"}, {context.Canceled, "refused"}, {nil, ""}} {
		next := roundTripper(func(*http.Request) (*http.Response, error) { return &http.Response{Body: http.NoBody}, step.err })
		if _, _ = timeRequest(t.Context(), &c, next); c.problem() != step.want {
			t.Errorf("after %v the problem is %q, want %q", step.err, c.problem(), step.want)
		}
	}
}

func TestAClusterHasItsShareOfWaitingRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c reach
		var waiting sync.WaitGroup
		ctx, cancel := context.WithCancel(t.Context())
		for range maxWaiting {
			waiting.Go(func() { _, _ = timeRequest(ctx, &c, hanging) })
		}
		synctest.Wait()
		if took, err := timeRequest(ctx, &c, hanging); took != 0 || !strings.Contains(err.Error(), "2000 requests") {
			t.Errorf("one more took %v: %v", took, err)
		}
		cancel()
		if waiting.Wait(); c.waiting.Load() != 0 {
			t.Errorf("%d still count as waiting", c.waiting.Load())
		}
	})
}
