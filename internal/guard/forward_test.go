package guard

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"breakwater.dev/breakwater/internal/status"
)

// With their defaults, the guards never stand between a caller and upstream's answer.

func defaultGuards(upstream roundTripFunc) http.RoundTripper {
	return newDamper(WarnLoops).Wrap(NewKeptObjects(testConfig(), WarnKept).Wrap(NewWebhookRetry(testConfig(), RetryDryRuns).Wrap(upstream)))
}

func TestNoGuardWaitsForABodyThatUpstreamWouldNotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := defaultGuards(func(req *http.Request) (*http.Response, error) {
			return statusReply(req, apierrors.NewUnauthorized("").Status())
		})
		for _, method := range []string{"POST", "PUT", "PATCH", "DELETE"} {
			req, pool := withBudget(newRequest(t, method, dryRun, ""), maxObjectBytes)
			req.Body, _ = io.Pipe()
			req.ContentLength = maxOptionsBytes
			if got := send(t, transport, req); got.code != http.StatusUnauthorized || pool.Used() != 0 {
				t.Errorf("%s: got %+v, and %d bytes are held for a body that has not come", method, got, pool.Used())
			}
		}
	})
}

func TestAHungCheckLeavesADeleteMostOfItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := defaultGuards(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodGet {
				<-req.Context().Done()
				return nil, req.Context().Err()
			}
			return okReply(req)
		})
		began := time.Now()
		if got := send(t, transport, newRequest(t, "DELETE", secret+"?timeout=1s", "")); got.code != http.StatusOK || time.Since(began) > time.Second/4 {
			t.Errorf("got %+v after %v", got, time.Since(began))
		}
	})
}

func TestAReplyWithNoRoomToBeExaminedIsPassedOnWhole(t *testing.T) {
	body := string(encode(t, runtime.ContentTypeJSON, &metav1.Status{Message: strings.Repeat("x", 1<<20)}))
	req, pool := withBudget(newRequest(t, "PUT", secret, ""), 1<<20)
	resp := status.ReplyWithBody(req, http.StatusOK, runtime.ContentTypeJSON, []byte(body))
	if _, err := peekReply(resp, maxObjectBytes); err == nil || pool.Used() == 0 {
		t.Errorf("the reply was read with %v, and %d bytes are charged", err, pool.Used())
	}
	got := readAll(t, resp.Body)
	if resp.Body.Close(); got != body || pool.Used() != 0 {
		t.Errorf("%d of %d bytes were passed on, and %d stay charged", len(got), len(body), pool.Used())
	}
}
