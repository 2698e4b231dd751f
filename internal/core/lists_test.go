package core

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/source"
)

const reportsPath = "/apis/reports.example.com/v1/reports"

// argo returns one of the tokens of Argo CD's account.
func argo(token int) sender {
	claims := fmt.Appendf(nil, `{"sub":"system:serviceaccount:argocd:controller","iat":%d}`, token)
	return sender{token: "h." + base64.RawURLEncoding.EncodeToString(claims) + ".s", agent: "argocd-application-controller/v3"}
}

// send passes a request through the observer, as the front does.
func (b *bed) send(ctx context.Context, as sender, target string) {
	if response, err := b.core.Observe(b.api).RoundTrip(as.request(ctx, "https://upstream"+target)); err == nil {
		_, _ = io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}

func (b *bed) answerLists(path string, answer http.HandlerFunc) {
	b.api.with(func() {
		b.api.lists = func(w http.ResponseWriter, r *http.Request) {
			if strings.HasPrefix(r.URL.Path, path) {
				answer(w, r)
			}
		}
	})
}

func (b *bed) failLists(path string, status int) {
	b.answerLists(path, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
}

func (b *bed) expectWithheld(as sender, root string, want bool) {
	b.Helper()
	body := b.getAs(as, root)
	isCapability := strings.Contains(body, `"subresource":"withheld"`)
	if got := strings.Contains(body, `"verbs":["get"]`); got != want || isCapability != (want && strings.HasPrefix(as.agent, "argocd")) {
		b.Errorf("%s gets %s", as.agent, body)
	}
}

func (b *bed) expectReports(want string) {
	b.Helper()
	time.Sleep(time.Millisecond) // The loop takes in what has just been sent.
	var got []string
	for _, report := range b.core.Lists() {
		got = append(got, fmt.Sprint(report.Resource.Resource, " ", report.Outcome, map[bool]string{true: " watched"}[report.WatchedAgain]))
	}
	if strings.Join(got, ", ") != want {
		b.Errorf("the reports are %q, want %q", got, want)
	}
}

func TestAFailingListFromStartToEnd(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		b.failLists("/api/v1/secrets", http.StatusInternalServerError)
		b.send(b.Context(), argo(1), "/api/v1/secrets?limit=500")
		time.Sleep(time.Millisecond)
		b.expectWithheld(argo(1), "/api", true)
		b.expectWithheld(sender{token: "other", agent: "kubectl/v1"}, "/api", false)

		time.Sleep(time.Hour)
		b.expectWithheld(argo(2), "/api", true)
		b.expectReports("secrets fails")

		// Argo CD does not rediscover, so another request of its own must bring the recovery to light.
		b.failLists("/none", 0)
		time.Sleep(time.Minute)
		b.send(b.Context(), argo(2), "/apis/apps/v1/deployments?watch=true")
		time.Sleep(time.Second)
		b.expectReports("secrets recovered")
		b.expectWithheld(argo(2), "/api", false)
		b.send(b.Context(), argo(2), "/api/v1/secrets?watch=true")
		b.expectReports("secrets recovered watched")
		time.Sleep(watchedAgainLife)
		b.expectReports("")
	})
}

func TestAnOpaqueTokenThatRotatesKeepsWhatIsKnown(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		b.failLists(reportsPath, http.StatusNotFound)
		b.send(b.Context(), sender{"first", "argocd/v3"}, reportsPath)
		time.Sleep(time.Minute)
		b.expectWithheld(sender{"second", "argocd/v3"}, "/apis", true)
	})
}

func TestAForgedTokenLeavesNoRecord(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		b.failLists(reportsPath, http.StatusInternalServerError)
		b.send(b.Context(), argo(1), reportsPath)
		time.Sleep(time.Minute)
		b.failLists("/", http.StatusUnauthorized)
		b.api.count("")
		b.send(b.Context(), argo(2), "/apis/apps/v1/deployments")
		time.Sleep(time.Second)
		if probes, records := b.api.count("/api/v1/serviceaccounts"), len(b.core.served.Load().lists.rows); probes != 1 || records != 1 {
			b.Errorf("after %d probes there are %d records", probes, records)
		}
		b.expectReports("reports fails")
	})
}

func TestPromise8NothingIsWithheldFor(t *testing.T) {
	var failures atomic.Int32
	for name, c := range map[string]struct {
		path, reports string
		answer        http.HandlerFunc
	}{
		"one failure": {path: reportsPath, answer: func(w http.ResponseWriter, _ *http.Request) {
			if failures.Add(1) == 1 {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}},
		"a server that is down":   {path: "/", answer: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }},
		"a server that throttles": {path: "/", answer: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }},
		"a slow list":             {path: reportsPath, answer: func(http.ResponseWriter, *http.Request) { time.Sleep(50 * time.Second) }},
		"the cluster's RBAC": {path: "/apis", reports: "reports forbidden", answer: func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				_, _ = io.WriteString(w, `{"status":{"allowed":false}}`)
				return
			}
			http.Error(w, `{"message":"User \"argo\" cannot list resource \"reports\""}`, http.StatusForbidden)
		}},
		"a list with no resourceVersion": {path: reportsPath, reports: "reports unwatchable", answer: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, `{"kind":"List","items":[]}`)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(b *bed) {
				b.ready()
				b.answerLists(c.path, c.answer)
				b.api.count("")
				b.send(b.Context(), argo(1), reportsPath+"?limit=500")
				time.Sleep(time.Second)
				b.expectWithheld(argo(1), "/apis", false)
				if b.api.count("/api/v1/serviceaccounts") == 0 {
					b.Error("the list raised no suspicion")
				}
				if time.Sleep(time.Minute); name != "a slow list" {
					b.expectReports(c.reports)
				}
				b.expectWithheld(argo(1), "/apis", false)
			})
		})
	}
}

func TestAListThatHangsIsWithheldBeforeTheAPIServerGivesUp(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		b.answerLists(reportsPath, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
		defer cancel()
		b.send(ctx, argo(1), reportsPath)
		b.expectWithheld(argo(1), "/apis", true)
	})
}

func TestAnAPIThatACallerHasSeenIsRemembered(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.api.failWith(v3Root+"/", 0) // Discovery does not wait for the first build.
		b.Cleanup(b.start(build.NewPool()))
		b.get("/apis")
		for _, stale := range []bool{false, true} {
			b.api.with(func() {
				b.api.groups["brief.example.com"] = fakeGroup{kind: "Mayfly", origin: source.Aggregated, stale: stale}
			})
			b.expectIn(b.get("/apis"), "Mayfly")
			if !b.core.served.Load().view.value.Remembers(schema.GroupVersion{Group: "brief.example.com", Version: "v1"}) {
				b.Error("the reply went out before the API was in memory")
			}
		}
	})
}

func TestADeadAPIStaysACapabilityAndItsRecoveryIsReported(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		setStale := func(stale bool) {
			b.api.with(func() {
				b.api.groups["reports.example.com"] = fakeGroup{kind: "Report", origin: source.Aggregated, stale: stale}
			})
			time.Sleep(10 * time.Second)
		}
		setStale(true)
		b.expectWithheld(argo(1), "/apis", true)
		b.expectWithheld(sender{agent: "helm/3"}, "/apis", true)
		setStale(false)
		b.expectReports("reports recovered")
		time.Sleep(recoveryLife)
		b.expectReports("")
	})
}
