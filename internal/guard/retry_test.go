package guard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	webhookerrors "k8s.io/apiserver/pkg/admission/plugin/webhook/errors"
	"k8s.io/apiserver/pkg/util/webhook"

	"breakwater.dev/breakwater/internal/replay"
	"breakwater.dev/breakwater/internal/status"
)

const (
	configMaps = "/api/v1/namespaces/a/configmaps"
	dryRun     = configMaps + "/x?dryRun=All"
)

func callError(name, reason string) metav1.Status {
	return apierrors.NewInternalError(&webhook.ErrCallingWebhook{WebhookName: name, Reason: errors.New(reason)}).Status()
}

func hangUp(name string) metav1.Status {
	return callError(name, `failed to call webhook: Post "https://hook.test": EOF`)
}

// answeredWith words a webhook's HTTP status as the API server's client does.
func answeredWith(code int) metav1.Status {
	return callError("w", "failed to call webhook: "+apierrors.NewGenericServerResponse(code, "POST", schema.GroupResource{}, "", "no", 0, true).Error())
}

// admission answers with failure while fails says so, and keeps the bodies that it was sent.
type admission struct {
	t       *testing.T
	failure metav1.Status
	fails   func(call int) bool
	bodies  []string
}

func (a *admission) RoundTrip(req *http.Request) (*http.Response, error) {
	a.bodies = append(a.bodies, readAll(a.t, req.Body))
	if a.fails(len(a.bodies)) {
		return statusReply(req, a.failure)
	}
	return okReply(req)
}

func firstCall(call int) bool { return call == 1 }
func always(int) bool         { return true }

func TestWhatIsRepeated(t *testing.T) {
	const dryOptions, realOptions = `{"dryRun":["All"]}`, `{"propagationPolicy":"Background"}`
	disguised := hangUp("w")
	for name, test := range map[string]struct {
		scope              RetryScope
		method, path, body string
		failure            metav1.Status
		calls              int
	}{
		"a dry run":                         {RetryDryRuns, "PATCH", dryRun, "{}", hangUp("w"), 2},
		"a real write":                      {RetryDryRuns, "POST", configMaps, "{}", hangUp("w"), 1},
		"a real write, under all":           {RetryAll, "POST", configMaps, "{}", hangUp("w"), 2},
		"a dry delete, by its body":         {RetryDryRuns, "DELETE", configMaps + "/x", dryOptions, hangUp("w"), 2},
		"a dry delete, by its query":        {RetryDryRuns, "DELETE", dryRun, "", hangUp("w"), 2},
		"a real delete with a dry query":    {RetryDryRuns, "DELETE", dryRun, realOptions, hangUp("w"), 1},
		"a collection delete, under all":    {RetryAll, "DELETE", configMaps, realOptions, hangUp("w"), 1},
		"a dry collection delete":           {RetryAll, "DELETE", configMaps, dryOptions, hangUp("w"), 2},
		"a proxied request":                 {RetryAll, "POST", "/api/v1/namespaces/a/services/x/proxy/y?dryRun=All", "{}", hangUp("w"), 1},
		"a read":                            {RetryAll, "GET", dryRun, "", hangUp("w"), 1},
		"a denial that quotes a hang-up":    {RetryAll, "PATCH", dryRun, "{}", webhookerrors.ToStatusErr("w", &disguised).Status(), 1},
		"a malformed answer from a webhook": {RetryAll, "PATCH", dryRun, "{}", callError("w", "received invalid webhook response: failed to call webhook: "), 1},
		"a webhook's HTTP refusal":          {RetryAll, "PATCH", dryRun, "{}", answeredWith(http.StatusForbidden), 1},
		"a webhook's own error":             {RetryAll, "PATCH", dryRun, "{}", answeredWith(http.StatusInternalServerError), 1},
		"a proxy with no webhook behind it": {RetryAll, "PATCH", dryRun, "{}", answeredWith(http.StatusServiceUnavailable), 2},
		"a proxy that gave up":              {RetryAll, "PATCH", dryRun, "{}", answeredWith(http.StatusGatewayTimeout), 2},
		"an answer that does not decode":    {RetryAll, "PATCH", dryRun, "{}", callError("w", "failed to call webhook: json: cannot unmarshal string"), 1},
		"a storage error":                   {RetryAll, "PATCH", dryRun, "{}", apierrors.NewInternalError(errors.New("etcdserver: request timed out")).Status(), 1},
		"a timeout":                         {RetryAll, "PATCH", dryRun, "{}", apierrors.NewTimeoutError(hangUp("w").Message, 0).Status(), 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				upstream := &admission{t: t, failure: test.failure, fails: firstCall}
				got := send(t, NewWebhookRetry(testConfig(), test.scope).Wrap(upstream), newRequest(t, test.method, test.path, test.body))
				if len(upstream.bodies) != test.calls {
					t.Fatalf("upstream saw %d calls, want %d", len(upstream.bodies), test.calls)
				}
				for _, body := range upstream.bodies {
					if body != test.body {
						t.Errorf("upstream got the body %q, want %q", body, test.body)
					}
				}
				if test.calls == 1 && (got.code != int(test.failure.Code) || !strings.Contains(got.body, `"Failure"`)) {
					t.Errorf("upstream's error became %+v", got)
				}
				if test.calls == 2 && (got.code != http.StatusOK || !strings.Contains(got.warnings(), "2 times")) {
					t.Errorf("got %+v, want 200 and a warning", got)
				}
			})
		})
	}
}

func TestFailuresAreReadInEveryEncoding(t *testing.T) {
	for _, mediaType := range mediaTypes() {
		for _, compress := range []bool{false, true} {
			failure := hangUp("w")
			failure.APIVersion, failure.Kind = "v1", "Status"
			body, calls := encode(t, mediaType, &failure), 0
			if compress {
				body = gzipped(t, body)
			}
			upstream := roundTripFunc(func(req *http.Request) (*http.Response, error) {
				calls++
				readAll(t, req.Body)
				resp := status.ReplyWithBody(req, http.StatusInternalServerError, mediaType, body)
				if compress {
					resp.Header.Set("Content-Encoding", "gzip")
				}
				return resp, nil
			})
			synctest.Test(t, func(t *testing.T) {
				got := send(t, NewWebhookRetry(testConfig(), RetryDryRuns).Wrap(upstream), newRequest(t, "PATCH", dryRun, "{}"))
				if calls != 1+maxRepeats || got.body != string(body) {
					t.Errorf("%s, gzip %t: %d calls and the body %q", mediaType, compress, calls, got.body)
				}
			})
		}
	}
}

func TestAnUnknownOutcomeIsNeitherRepeatedNorHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		upstream := roundTripFunc(func(req *http.Request) (*http.Response, error) {
			readAll(t, req.Body)
			if calls++; calls == 1 {
				return statusReply(req, hangUp("w"))
			}
			return nil, io.ErrUnexpectedEOF
		})
		_, err := NewWebhookRetry(testConfig(), RetryAll).Wrap(upstream).RoundTrip(newRequest(t, "POST", configMaps, "{}")) //nolint:bodyclose // There is no reply.
		if calls != 2 || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%d calls and the error %v", calls, err)
		}
	})
}

func TestABodyTooLargeToHoldIsForwardedOnce(t *testing.T) {
	body := strings.Repeat("x", replay.MaxBytes+1)
	for _, length := range []int64{int64(len(body)), -1} {
		upstream := &admission{t: t, failure: hangUp("w"), fails: always}
		req := newRequest(t, "PATCH", dryRun, body)
		req.ContentLength = length
		got := send(t, NewWebhookRetry(testConfig(), RetryAll).Wrap(upstream), req)
		if len(upstream.bodies) != 1 || upstream.bodies[0] != body || !strings.Contains(got.warnings(), "no room") {
			t.Errorf("length %d: %d calls, warnings %q", length, len(upstream.bodies), got.warnings())
		}
	}
}

func TestWithoutRoomForItsBodyARequestIsForwardedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for room, want := range map[int64]int{1: 1, 1 << 20: 2} {
			body := "{}" + strings.Repeat(" ", 64<<10)
			upstream := &admission{t: t, failure: hangUp("w"), fails: firstCall}
			req, pool := withBudget(newRequest(t, "PATCH", dryRun, body), room)
			closing := roundTripFunc(func(req *http.Request) (*http.Response, error) {
				defer req.Body.Close()
				return upstream.RoundTrip(req)
			})
			send(t, NewWebhookRetry(testConfig(), RetryDryRuns).Wrap(closing), req)
			if len(upstream.bodies) != want || upstream.bodies[0] != body || pool.Used() != 0 {
				t.Errorf("with %d bytes of room, upstream got %d bodies and %d bytes stay in use", room, len(upstream.bodies), pool.Used())
			}
		}
	})
}

func TestAnUntrustedCertificateIsReportedAtOnce(t *testing.T) {
	ledger := newWebhookLedger()
	ledger.failed(callFailure{webhook: "w", cause: "tls: failed to verify certificate: x509: certificate signed by unknown authority"}, target{})
	if len(ledger.failing()) != 1 {
		t.Error("the first failure raised no finding")
	}
}

func TestRepeatsStayInsideTheCallersDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var timeouts []time.Duration
		slow := roundTripFunc(func(req *http.Request) (*http.Response, error) {
			timeout, err := time.ParseDuration(req.URL.Query().Get("timeout"))
			must(t, err)
			timeouts = append(timeouts, timeout)
			readAll(t, req.Body)
			time.Sleep(10 * time.Second)
			return statusReply(req, hangUp("w"))
		})
		transport, began := NewWebhookRetry(testConfig(), RetryDryRuns).Wrap(slow), time.Now()
		got := send(t, transport, newRequest(t, "PATCH", dryRun+"&timeout=25s", "{}"))
		if time.Since(began) > 25*time.Second || len(timeouts) != 2 || timeouts[1] > 15*time.Second || !strings.Contains(got.body, "EOF") {
			t.Errorf("took %v with timeouts %v, and gave %+v", time.Since(began), timeouts, got)
		}

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := transport.RoundTrip(newRequest(t, "PATCH", dryRun+"&timeout=1m", "{}").WithContext(ctx)) //nolint:bodyclose // There is no reply.
		if len(timeouts) != 3 || !errors.Is(err, context.Canceled) {
			t.Errorf("a caller that had left caused %d calls and %v", len(timeouts)-2, err)
		}
	})
}

func TestADeadWebhookSpendsOnlyItsOwnBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWebhookRetry(testConfig(), RetryDryRuns)
		run := func(upstream *admission, requests int) (calls, passed int) {
			upstream.bodies = nil
			for range requests {
				if send(t, g.Wrap(upstream), newRequest(t, "PATCH", dryRun, "{}")).code == http.StatusOK {
					passed++
				}
			}
			return len(upstream.bodies), passed
		}
		dead := &admission{t: t, failure: hangUp("dead"), fails: always}
		run(dead, 20)
		if calls, _ := run(dead, 1000); calls > 1101 || calls < 1050 {
			t.Errorf("1000 requests made %d calls, want about 1100", calls)
		}
		if failures := g.Failures(); len(failures) != 1 || failures[0].Webhook != "dead" || !strings.HasSuffix(failures[0].Cause, "EOF") {
			t.Errorf("got failures %+v", failures)
		}

		blipping := &admission{t: t, failure: hangUp("blipping"), fails: func(call int) bool { return call%3 == 1 }}
		if _, passed := run(blipping, 1000); passed != 1000 {
			t.Errorf("%d of 1000 passed a webhook that only blips", passed)
		}
		if failures := g.Failures(); len(failures) != 1 || failures[0].Webhook != "blipping" {
			t.Errorf("got failures %+v, want the dead webhook cleared by the passes", failures)
		}
		time.Sleep(webhookMemory + time.Second)
		if failures := g.Failures(); len(failures) != 0 {
			t.Errorf("old failures remain: %+v", failures)
		}
	})
}

func TestTheLedgerIsBounded(t *testing.T) {
	ledger := newWebhookLedger()
	for i := range 2 * maxWebhooks {
		ledger.failed(callFailure{webhook: fmt.Sprint(i)}, target{})
	}
	if len(ledger.accounts) != maxWebhooks || len(ledger.failing()) != 0 {
		t.Errorf("%d accounts, and %d findings for single failures", len(ledger.accounts), len(ledger.failing()))
	}
}
