package lists

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"breakwater.dev/breakwater/internal/delay"
)

var broken = failWith(http.StatusInternalServerError, "cannot decrypt")

func TestFromTheFirstErrorToWatchingAgain(t *testing.T) {
	for name, c := range map[string]struct {
		query string
		fault transport
	}{
		"an error": {fault: broken},
		"with a labelSelector": {fault: func(r *http.Request) *http.Response {
			return map[string]transport{"a=b": broken, "": failWith(http.StatusOK, "")}[r.URL.Query().Get("labelSelector")](r)
		}, query: "&labelSelector=a%3Db"},
		"a hang": {fault: func(r *http.Request) *http.Response {
			<-r.Context().Done()
			return answer(http.StatusGatewayTimeout, "")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(b *bed) {
				first, stopFirst := b.replica()
				second, _ := b.replica()
				b.setFault(widgets, c.fault)
				b.argo("1").failsToLoad(first, widgets+"?limit=500"+c.query)
				b.expect("its next discovery", b.argo("1").discovers(first), "widgets")
				b.expect("another program's", client{bed: b, token: b.argo("1").token, program: "velero/v1"}.discovers(first), "")
				b.expect("the reports", b.reports(first), "widgets fails withheld=true")

				// The rest happens at a replica that has seen no failure, with a newer token.
				stopFirst()
				argo := b.argo("2")
				var caughtUp atomic.Bool
				argo.watchCRDs(second, func() {
					b.expect("discovery after the event", argo.discovers(second), "")
					argo.get(second, widgets+"?limit=500"+c.query)
					// Argo CD syncs as soon as it has the list.
					caughtUp.Store(len(b.record.Kinds(b.Context())) == 0)
				})
				time.Sleep(time.Hour)
				b.expect("discovery", argo.discovers(second), "widgets")
				status, body := argo.get(second, "/apis/g/v1beta1/namespaces/n/widgets/a")
				b.expect("a read", fmt.Sprint(status, body), WaitMarker+" the kind Widget.g")
				if seen := b.record.Kinds(b.Context())[0].ClientSeen; time.Since(seen) > 2*renewal {
					t.Errorf("the record last heard of the client at %v", seen)
				}

				b.setFault(widgets, nil)
				if time.Sleep(20 * time.Second); !caughtUp.Load() {
					t.Errorf("it has not caught up, and the record is %+v", b.record.Kinds(b.Context()))
				}
				_, body = argo.get(second, "/apis/g/v1/namespaces/n/widgets/a")
				b.expect("a read afterwards", body, lastPage)
				b.expect("the reports afterwards", b.reports(second), "")
			})
		})
	}
}

func TestARunningControllerKeepsItsKind(t *testing.T) {
	for _, query := range []string{"?limit=500", "?watch=true"} {
		inBubble(t, func(b *bed) {
			tracker, _ := b.replica()
			argo := b.argo("1")
			argo.watchCRDs(tracker, func() { t.Error("it was sent an event") })
			b.setFault(widgets, broken)
			ctx, stop := context.WithCancel(b.Context())
			go func() {
				for ctx.Err() == nil {
					argo.get(tracker, widgets+query)
					delay.Sleep(ctx, time.Second)
				}
			}()
			for range 20 {
				time.Sleep(700 * time.Millisecond)
				b.expect("discovery", argo.discovers(tracker), "")
			}
			b.expect("the reports", b.reports(tracker), "widgets fails withheld=false stale=true")
			b.setFault(widgets, nil)
			time.Sleep(10 * time.Second)
			b.expect("the reports afterwards", b.reports(tracker), "")
			stop()
		})
	}
}

func TestNothingIsWithheld(t *testing.T) {
	noCRD := func(*http.Request) *http.Response {
		return answer(http.StatusOK, `{"kind":"List","metadata":{"resourceVersion":"7"}}`)
	}
	for name, c := range map[string]struct {
		prepare func(*bed)
		path    string
		fault   transport
		reports string
	}{
		"if the server is down":      {path: "/", fault: broken},
		"if the server throttles":    {fault: failWith(http.StatusTooManyRequests, "Too many requests, please try again later.")},
		"for RBAC":                   {fault: failWith(http.StatusForbidden, `User "argo" cannot list resource "widgets"`), reports: "widgets forbidden"},
		"with the flag off":          {prepare: func(b *bed) { b.config.Record = nil }, reports: "--withhold-unlistable"},
		"with no hold":               {prepare: func(b *bed) { b.record.noHold = errors.New("no hold") }, reports: "no hold"},
		"from a deletion under way":  {prepare: func(b *bed) { b.record.notIdle = errors.New("being deleted") }, reports: "being deleted"},
		"in a cluster with no CRD":   {prepare: func(b *bed) { b.setFault(crdsPath, noCRD) }, reports: "has no CRD"},
		"from one that lists no CRD": {prepare: func(b *bed) { b.setFault(crdsPath, failWith(http.StatusUnauthorized, "")) }, reports: "watches no CRDs"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(b *bed) {
				if c.prepare != nil {
					c.prepare(b)
					c.fault = broken
				}
				tracker, _ := b.replica()
				b.setFault(cmp.Or(c.path, widgets), c.fault)
				b.argo("1").failsToLoad(tracker, widgets+"?limit=500")
				b.expect("discovery", b.argo("1").discovers(tracker), "")
				time.Sleep(10 * time.Second)
				if b.count("/api/v1/serviceaccounts") == 0 || len(b.record.Kinds(b.Context())) > 0 {
					t.Errorf("there was no probe, or the record is %+v", b.record.Kinds(b.Context()))
				}
				b.expect("the reports", b.reports(tracker), c.reports)
			})
		})
	}
}

func TestTheListOfCRDsIsNeverWithheld(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.config.Refresh = func(context.Context) error { return nil }
		tracker, _ := b.replica()
		b.setFault(crdsPath, broken)
		b.argo("1").failsToLoad(tracker, crdsPath+"?limit=500")
		b.expect("discovery", b.argo("1").discovers(tracker), "")
		b.expect("the reports", b.reports(tracker), "that of CRDs")
	})
}

func TestWhatNeedsNoHold(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.record.noHold = errors.New("no hold")
		tracker, _ := b.replica()
		argo := b.argo("1")
		b.setFault("/apis/g/v1/gauges", broken)
		b.setFault(widgets, failWith(http.StatusInternalServerError, "conversion webhook for g/v1beta1 failed"))
		argo.failsToLoad(tracker, "/apis/g/v1/gauges")
		b.expect("a read-only kind", argo.discovers(tracker), "gauges")
		argo.failsToLoad(tracker, widgets)
		b.expect("one stored version", argo.discovers(tracker), "gauges, widgets as v1beta1")
		_, body := argo.get(tracker, "/apis/g/v1beta1/widgets/a")
		b.expect("a read of that version", body, lastPage)
		if _, body = argo.get(tracker, widgets+"/a"); strings.Contains(body, WaitMarker) || !strings.Contains(body, "breakwater doctor") {
			t.Errorf("a read of the other version gives %s", body)
		}
	})
}

// withholdWidgets returns a tracker that has just withheld them.
func (b *bed) withholdWidgets() *Tracker {
	b.Helper()
	tracker, _ := b.replica()
	b.setFault(widgets, broken)
	b.argo("1").failsToLoad(tracker, widgets)
	b.expect("discovery", b.argo("1").discovers(tracker), "widgets")
	return tracker
}

func TestAKindLeavesTheRecord(t *testing.T) {
	for name, end := range map[string]func(*bed, *Tracker){
		"if the client had it cached after all": func(b *bed, tracker *Tracker) {
			for range 2 {
				b.argo("1").get(tracker, widgets)
				time.Sleep(time.Second)
			}
		},
		"if its CRD is deleted": func(b *bed, _ *Tracker) { b.discover("Current"); time.Sleep(time.Second) },
		"if the client lists another version, which is all that is left": func(b *bed, tracker *Tracker) {
			b.argo("1").watchCRDs(tracker, func() { b.argo("1").get(tracker, "/apis/g/v1beta1/widgets") })
			b.discover("Current", "v1beta1")
			time.Sleep(5 * time.Second)
		},
		"if the client no longer wants it": func(b *bed, tracker *Tracker) {
			b.argo("1").watchCRDs(tracker, func() {})
			b.setFault(widgets, nil)
			time.Sleep(45 * time.Second)
			b.expect("the reports", b.reports(tracker), "widgets recovered")
			time.Sleep(45 * time.Second)
		},
		"if the next load finds it mended": func(b *bed, tracker *Tracker) {
			b.setFault(widgets, nil)
			time.Sleep(10 * time.Second)
			b.expect("discovery", b.argo("1").discovers(tracker), "")
			b.argo("1").get(tracker, widgets)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(b *bed) {
				if end(b, b.withholdWidgets()); len(b.record.Kinds(b.Context())) > 0 {
					t.Errorf("the record is %+v", b.record.Kinds(b.Context()))
				}
			})
		})
	}
}

func TestAKindStaysInTheRecord(t *testing.T) {
	for name, disturb := range map[string]func(*bed, *Tracker){
		"through a forged token": func(b *bed, tracker *Tracker) {
			for _, target := range []string{widgets, widgets + "?watch=true", widgets + "/a"} {
				if status, _ := b.argo("forged").get(tracker, target); status != http.StatusUnauthorized {
					b.Errorf("%s gives %d", target, status)
				}
			}
		},
		"if the list fails again while the client catches up": func(b *bed, tracker *Tracker) {
			b.argo("1").watchCRDs(tracker, func() {
				b.setFault(widgets, func(r *http.Request) *http.Response {
					response := answer(http.StatusOK, firstPage)
					if r.URL.Query().Has("continue") {
						response.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
					}
					return response
				})
				b.argo("1").get(tracker, widgets)
				b.argo("1").get(tracker, widgets+"?continue=next")
			})
			b.setFault(widgets, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(b *bed) {
				disturb(b, b.withholdWidgets())
				for range 30 {
					if time.Sleep(time.Second); len(b.record.Kinds(b.Context())) != 1 {
						t.Fatal("it has left")
					}
				}
			})
		})
	}
}

func TestApplicationsMayDeployAnyway(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.config.MayDeploy = true
		_, body := b.argo("1").get(b.withholdWidgets(), "/apis/g/v1beta1/widgets/a")
		if b.expect("a read", body, lastPage); !b.record.Kinds(b.Context())[0].MayDeploy {
			t.Error("the record does not say so")
		}
	})
}

func TestCatchingUpThroughTheSecret(t *testing.T) {
	inBubble(t, func(b *bed) {
		var refreshes atomic.Int32
		b.config.Refresh = func(context.Context) error { refreshes.Add(1); return nil }
		tracker, _ := b.replica()
		argo := b.argo("1")
		go argo.get(tracker, "/apis/g/v1/namespaces/n/gauges?watch=true")
		b.setFault("/apis/g/v1/namespaces/n/widgets", broken)
		argo.get(tracker, "/apis/g/v1/namespaces/n/widgets")
		b.expect("discovery", argo.discovers(tracker), "widgets")
		b.setFault("/apis/g/v1/namespaces/n/widgets", nil)
		if time.Sleep(40 * time.Second); refreshes.Load() != 1 {
			t.Errorf("it asked for %d refreshes", refreshes.Load())
		}
	})
}

func TestARememberedAPIThatComesBackIsAnnouncedOnce(t *testing.T) {
	inBubble(t, func(b *bed) {
		tracker, _ := b.replica()
		var events atomic.Int32
		b.argo("1").watchCRDs(tracker, func() { events.Add(1) })
		for want, freshness := range []string{"Stale", "Current"} {
			b.discover(freshness, "v1")
			if time.Sleep(time.Minute); int(events.Load()) != want {
				t.Errorf("%s: there were %d events", freshness, events.Load())
			}
		}
	})
}

func TestASlowListIsNotWithheld(t *testing.T) {
	inBubble(t, func(b *bed) {
		tracker, _ := b.replica()
		b.setFault(widgets, func(r *http.Request) *http.Response {
			delay.Sleep(r.Context(), 50*time.Second)
			return nil
		})
		b.argo("1").get(tracker, widgets+"?limit=500")
		b.expect("discovery", b.argo("1").discovers(tracker), "")
		if b.expect("the reports", b.reports(tracker), ""); b.count("/api/v1/serviceaccounts") == 0 {
			t.Error("the list raised no suspicion")
		}
	})
}
