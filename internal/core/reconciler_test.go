package core

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

func TestPromise3ANewCRDIsInTheNextReplyEvenIfTheWatchMissesIt(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		// This request's checks are under way when the CRD comes, so they cannot answer the next.
		go b.get("/openapi/v2")
		go b.get("/apis")
		synctest.Wait()
		b.api.with(func() { b.api.groups["new.example.com"] = fakeGroup{kind: "Gadget", origin: source.CRD} })
		var next sync.WaitGroup
		for _, path := range []string{"/openapi/v2", "/apis", "/openapi/v3/apis/new.example.com/v1"} {
			next.Go(func() { b.expectIn(b.get(path), "Gadget") })
		}
		next.Wait()
		b.expectIn(b.get(v3Root), "apis/new.example.com/v1")
	})
}

func TestRequestsThatArriveDuringACheckShareTheNext(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		b.api.count("")
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() { b.get("/apis/apps/v1") })
		}
		callers.Wait()
		if checks := b.api.count("/apis/apps/v1"); checks < 1 || checks > 2 {
			b.Errorf("100 requests cost %d checks", checks)
		}
	})
}

func TestBusyClientsShareOneCheck(t *testing.T) {
	inBubble(t, func(b *bed) {
		const clients, each, check = 8, 50, time.Millisecond
		b.ready()
		if alone := took(func() { b.get("/apis/apps/v1"); b.get("/apis/apps/v1") }); alone != 2*check {
			b.Errorf("two requests of one client took %s", alone)
		}
		b.api.count("")
		var callers sync.WaitGroup
		for i := range clients {
			callers.Go(func() {
				for range each {
					time.Sleep(time.Duration(i+1) * check / 10)
					b.get("/apis/apps/v1")
				}
			})
		}
		callers.Wait()
		if checks := b.api.count("/apis/apps/v1"); checks > each+5 {
			b.Errorf("%d requests of each of %d clients cost %d checks", each, clients, checks)
		}
	})
}

func TestWhenTheAPIServerFails(t *testing.T) {
	for name, c := range map[string]struct {
		status     int
		notStarted error
		forwarded  bool
		wait       time.Duration
	}{
		"it hangs":                        {wait: reply.Patience},
		"it fails":                        {status: http.StatusInternalServerError},
		"it throttles":                    {status: http.StatusTooManyRequests},
		"it refuses Breakwater's account": {status: http.StatusForbidden, forwarded: true},
		"it refuses all while it starts":  {status: http.StatusForbidden, notStarted: cluster.ErrStarting},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(b *bed) {
				b.ready()
				paths := []string{"/openapi/v2", "/apis", v3Root, v3Root + "/apis/example.com/v1"}
				for _, path := range paths {
					b.get(path)
				}
				b.api.with(func() { b.api.notStarted = c.notStarted })
				b.api.failWith("/", c.status)
				for _, path := range paths {
					started := time.Now()
					_, answer, err := b.lookUp(sender{}, path)
					if (err != nil) != c.forwarded || err == nil && answer.Unconfirmed == nil || time.Since(started) > c.wait+time.Second {
						b.Errorf("%s: after %v got %v, unconfirmed by %v", path, time.Since(started), err, answer.Unconfirmed)
					}
				}
				b.api.heal()
				time.Sleep(40 * time.Second)
				for _, path := range paths {
					b.get(path)
				}
			})
		})
	}
}

func TestPromise8NoDocumentIsServedThatIsKnownToLackAKind(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		b.get("/apis")
		b.api.with(func() {
			b.api.groups["new.example.com"] = fakeGroup{kind: "Gadget", origin: source.CRD}
			b.api.fault = func(ctx context.Context, _ string) error { delay.Sleep(ctx, 2*reply.Patience); return nil }
		})
		time.Sleep(time.Minute)
		b.expectIn(b.get("/apis"), "Gadget")

		b.api.with(func() { b.api.groups["newer.example.com"] = fakeGroup{kind: "Gizmo", origin: source.CRD} })
		time.Sleep(time.Minute)
		b.api.failWith("/", http.StatusTooManyRequests)
		if body, answer, err := b.lookUp(sender{}, "/apis"); !strings.Contains(body, "Gizmo") || answer.Unconfirmed == nil {
			b.Errorf("the catalog did not stand in: got %q and %v, unconfirmed by %v", body, err, answer.Unconfirmed)
		}
	})
}

func TestPromise3ASchemaThatIsKnownToBeBehindWaitsForASlowAPIServer(t *testing.T) {
	for answersAfter, hasKind := range map[time.Duration]bool{3 * reply.Patience: true, time.Hour: false} {
		inBubble(t, func(b *bed) {
			b.ready()
			var checks atomic.Int64
			b.api.with(func() {
				b.api.groups["new.example.com"] = fakeGroup{kind: "Gadget", origin: source.CRD}
				// The caller's own discovery is quick, and the catalog's checks are not.
				b.api.fault = func(ctx context.Context, path string) error {
					if path == "/apis" && checks.Add(1) > 1 {
						delay.Sleep(ctx, answersAfter)
					}
					return ctx.Err()
				}
			})
			b.expectIn(b.get("/apis"), "Gadget")
			body, answer, err := b.lookUp(sender{}, v2Path)
			if err != nil || strings.Contains(body, "Gadget") != hasKind || !hasKind && answer.Unconfirmed == nil {
				b.Errorf("with answers after %s: %v, %v, %.200s", answersAfter, err, answer.Unconfirmed, body)
			}
		})
	}
}

func TestTheCatalogStandsInForAGroupVersionThatIsBehind(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		b.get("/apis/example.com/v1")
		b.api.with(func() { b.api.groups["example.com"] = fakeGroup{kind: "Gizmo", origin: source.CRD} })
		time.Sleep(time.Minute)
		b.api.failWith("/", http.StatusInternalServerError)
		if body, answer, err := b.lookUp(sender{}, "/apis/example.com/v1"); !strings.Contains(body, "Gizmo") || answer.Unconfirmed == nil {
			b.Errorf("got %q and %v, unconfirmed by %v", body, err, answer.Unconfirmed)
		}
	})
}

func TestTheCatalogStandsInForAFormThatWasNeverFetched(t *testing.T) {
	for name, status := range map[string]int{"it hangs": 0, "it fails": http.StatusInternalServerError} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(b *bed) {
				b.ready()
				b.api.failWith("/", status)
				body, answer, err := b.lookUp(sender{}, "/apis")
				if err != nil || answer.Unconfirmed == nil {
					b.Fatalf("got %v, unconfirmed by %v", err, answer.Unconfirmed)
				}
				b.expectIn(body, "example.com", `"apiVersion":"apidiscovery.k8s.io/v2"`)
			})
		})
	}
}

func TestAnOutageKeepsANewGroupInTheV3Index(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready(func(c *Core) { c.config.API = laggingIndex{b.api} })
		b.api.with(func() { b.api.groups["new.example.com"] = fakeGroup{kind: "Gadget", origin: source.CRD} })
		before := b.get(v3Root)
		b.expectIn(before, "apis/new.example.com/v1")
		b.api.failWith("/", http.StatusInternalServerError)
		if during, answer, err := b.lookUp(sender{}, v3Root); during != before || answer.Unconfirmed == nil {
			b.Errorf("got %s, %v", during, err)
		}
	})
}

// laggingIndex has a v3 index that never lists new.example.com.
type laggingIndex struct{ *fakeAPI }

func (l laggingIndex) Fetch(ctx context.Context, request cluster.Request) (cluster.Response, error) {
	if request.Path == v3Root {
		return withoutV3{l.fakeAPI, "new.example.com"}.Fetch(ctx, request)
	}
	return l.fakeAPI.Fetch(ctx, request)
}

func TestAV3OutageIsWaitedOutPatiently(t *testing.T) {
	inBubble(t, func(b *bed) {
		for i := range 60 {
			b.api.groups[fmt.Sprintf("g%d.k8s.io", i)] = fakeGroup{kind: fmt.Sprint("Kind", i), origin: source.BuiltIn}
		}
		b.api.failWith(v3Root+"/", http.StatusServiceUnavailable)
		b.Cleanup(b.start(build.NewPool()))
		time.Sleep(time.Minute)
		if requests := b.api.count(v3Root + "/"); requests > 60 || requests < 10 {
			b.Errorf("a minute of outage cost %d requests", requests)
		}
		if wait := took(func() { _, _, _ = b.lookUp(sender{}, "/openapi/v2") }); b.core.Ready() || b.core.Trouble() == nil || wait > time.Second {
			b.Errorf("a request waited %v to be forwarded, and the trouble is: %v", wait, b.core.Trouble())
		}
		b.api.heal()
		if time.Sleep(6 * time.Second); !b.core.Ready() {
			b.Errorf("it is not ready: %v", b.core.Trouble())
		}
	})
}

func TestBackendsCostFewRequests(t *testing.T) {
	inBubble(t, func(b *bed) {
		for i := range 500 {
			b.api.extraPaths = append(b.api.extraPaths, fmt.Sprint("made-up-", i))
		}
		for i := range 5 {
			b.api.groups[fmt.Sprintf("failing%d.example.com", i)] = fakeGroup{kind: "Report", origin: source.Aggregated}
		}
		b.api.failWith(v3Root+"/apis/failing", http.StatusInternalServerError)
		b.ready()
		time.Sleep(10 * time.Second)
		if requests := b.api.count(v3Root + "/"); requests > 30 {
			b.Errorf("10 s cost %d requests", requests)
		}
		b.expectIn(b.get("/openapi/v2"), "com.example.failing0.v1.Report", "allows any field", "fetched.Report")
		b.api.heal()
		if time.Sleep(time.Minute); strings.Contains(b.get("/openapi/v2"), "allows any field") {
			b.Error("the schemas are still open")
		}
	})
}

func TestAHangingBackendHoldsUpNoReply(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		b.api.failWith(v3Root, 0) // One backend's document stalls all of the API server's v3.
		b.api.with(func() {
			b.api.groups["reports.example.com"] = fakeGroup{kind: "Renamed", origin: source.Aggregated}
			b.api.groups["new.example.com"] = fakeGroup{kind: "Gadget", origin: source.CRD}
		})
		for path, want := range map[string]string{
			"/openapi/v2": "fetched.Report", v3Root + "/apis/example.com/v1": "com.example.v1.Widget", v3Root: "apis/new.example.com/v1",
		} {
			wait := took(func() {
				body, _, err := b.lookUp(sender{}, path)
				if b.expectIn(body, want); err != nil {
					b.Error(err)
				}
			})
			if wait > 2*reply.Patience+time.Second {
				b.Errorf("%s took %v", path, wait)
			}
		}
	})
}

func TestABuiltInAPIThatThisServerLacksDoesNotBlockReadiness(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.api.groups["newer.k8s.io"] = fakeGroup{kind: "Claim", origin: source.BuiltIn}
		b.ready(func(c *Core) { c.config.API = withoutV3{b.api, "newer.k8s.io"} })
		b.expectIn(b.get("/openapi/v2"), "fetched.Deployment")
	})
}

// withoutV3 has a group in discovery that its v3 does not know.
type withoutV3 struct {
	*fakeAPI
	group string
}

func (w withoutV3) Fetch(ctx context.Context, request cluster.Request) (cluster.Response, error) {
	response, err := w.fakeAPI.Fetch(ctx, request)
	if request.Path == v3Root {
		response.Body = []byte(strings.ReplaceAll(string(response.Body), w.group, "other"))
	} else if strings.HasPrefix(request.Path, v3Root+"/apis/"+w.group) {
		response = cluster.Response{Status: http.StatusNotFound}
	}
	return response, err
}

func TestOneErrorTakesNoVerbAway(t *testing.T) {
	inBubble(t, func(b *bed) {
		const path, watchable = "/apis/reports.example.com/v1", `"verbs":["get","list","watch"]`
		b.ready()
		var once sync.Once
		b.api.with(func() {
			b.api.fault = func(_ context.Context, asked string) (err error) {
				if asked == path {
					once.Do(func() { err = &cluster.StatusError{Status: http.StatusInternalServerError} })
				}
				return err
			}
		})
		b.expectIn(b.get(path), watchable)

		b.api.failWith(path, http.StatusServiceUnavailable)
		b.expectIn(b.get(path), `"verbs":["get"]`)
		b.expectIn(b.get("/apis"), `"kind":"Report"},"scope":"","singularResource":"",`+watchable)
		b.api.heal()
		b.expectIn(b.get(path), watchable)
	})
}

func TestAPairOnOneGroupVersion(t *testing.T) {
	for kind, isClash := range map[string]bool{"Report": true, "Constraint": false} {
		inBubble(t, func(b *bed) {
			b.ready()
			crd := crdOf("reports.example.com", kind)
			b.api.watcher.CRD(cluster.CRDEvent{Whole: crd, Summary: crd})
			body, answer, err := b.lookUp(sender{}, "/openapi/v2")
			b.expectIn(body, "fetched.Report")
			if hasCRD := strings.Contains(body, "com.example.reports.v1."+kind); err != nil || hasCRD == isClash || (len(answer.Notes) > 0) != isClash {
				b.Errorf("%s: v2 has the CRD: %t; the notes are %v; %v", kind, hasCRD, answer.Notes, err)
			}
		})
	}
}

func TestAnIdleClusterCostsOnlyItsPolls(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.options.PollAPIs, b.options.PollRest = 10*time.Second, time.Minute
		b.ready()
		b.api.count("")
		time.Sleep(10 * time.Minute)
		if requests := b.api.count(""); requests > 85 || requests < 60 {
			b.Errorf("10 minutes cost %d requests", requests)
		}
	})
}

func TestMadeUpPathsTakeNoRoom(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		for i := range maxEmptyDocuments + 100 {
			if _, _, err := b.lookUp(sender{}, fmt.Sprintf("/apis/made-up-%d/v1", i)); err == nil {
				b.Fatal("it was answered")
			}
		}
		held := len(b.core.served.Load().documents.rows)
		time.Sleep(2 * emptyDocumentLife)
		if left := len(b.core.served.Load().documents.rows); held > maxEmptyDocuments || left > 0 {
			b.Errorf("it held %d rows, and then %d", held, left)
		}
	})
}

func TestAPanicInTheLoopCostsOnlyThatClustersDocuments(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		b.core.report(func(*observed, timestamp) { panic("a bug") })
		if _, _, err := b.lookUp(sender{}, "/openapi/v2"); !errors.Is(err, errStopped) {
			b.Errorf("got %v, and not the error that has the request forwarded", err)
		}
		if err := <-b.ended; err == nil || !strings.Contains(err.Error(), "a bug") {
			b.Errorf("Run returned: %v", err)
		}
	})
}

func TestAThousandStartsAndStopsLeaveNothingBehind(t *testing.T) {
	inBubble(t, func(b *bed) {
		pool := build.NewPool()
		defer b.start(pool)() // Another cluster holds the same schemas, as in a fleet.
		b.get("/openapi/v2")
		cycle := func(times int) (goroutines int, heap uint64) {
			for range times {
				stop := b.start(pool)
				b.expectIn(b.get("/apis"), "Widget")
				if _, _, err := b.core.awaitSchema(b.Context(), b.core.now(), false); err != nil {
					b.Fatal(err)
				}
				stop()
				b.api.count("")
			}
			synctest.Wait()
			runtime.GC()
			runtime.GC() // The second empties the pools.
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			return runtime.NumGoroutine(), stats.HeapAlloc
		}
		goroutines, heap := cycle(10)
		goroutinesAfter, heapAfter := cycle(1000)
		b.Logf("goroutines went from %d to %d, and the heap from %d to %d bytes", goroutines, goroutinesAfter, heap, heapAfter)
		if goroutinesAfter > goroutines+2 || heapAfter > heap+512<<10 { // The other cluster may be in mid-poll.
			b.Fail()
		}
	})
}

// The file is frozen: it holds one CRD and one aggregated API, as format version 1 first stored them.
func TestSnapshotVersion1OpensWhole(t *testing.T) {
	inBubble(t, func(b *bed) {
		must := func(err error) {
			if b.Helper(); err != nil {
				b.Fatal(err)
			}
		}
		restoring := func(data []byte) func(*Core) {
			saved, err := DecodeSnapshot(data)
			must(err)
			if len(saved.Schema.CRDs) != 1 || saved.Schema.CRDs[0].Fragments["v1"].Size() == 0 {
				b.Errorf("it holds the CRDs %v", saved.Schema.CRDs)
			}
			return func(c *Core) { must(c.Restore(saved)) }
		}
		file, err := cache.LoadSnapshot("testdata/0bd2471/snapshot")
		must(err)
		b.api.groups["reports.example.com"] = fakeGroup{origin: source.Aggregated, stale: true}
		// The second start is from what the first has saved.
		for data, start := file.Data, 0; start < 2; start++ {
			b.ready(restoring(data))
			b.expectIn(b.get("/apis"), `"resource":"reports"`)
			b.expectIn(b.get("/openapi/v2"), "A remembered kind.", `"com.example.v1.Widget":`)
			b.expectIn(b.get(v3Root+"/apis/reports.example.com/v1"), "A remembered kind.")
			saved, err := b.core.Snapshot(b.core.Revision(), "https://upstream")
			must(err)
			data, err = b.core.EncodeSnapshot(saved)
			must(err)
		}
	})
}

func TestASnapshotsDigestChangesOnlyWithItsSources(t *testing.T) {
	inBubble(t, func(b *bed) {
		snapshot := func() *Snapshot {
			b.get("/openapi/v2")
			saved, err := b.core.Snapshot(b.core.Revision(), "https://upstream")
			if err != nil {
				b.Fatal(err)
			}
			if _, err := b.core.EncodeSnapshot(saved); err != nil {
				b.Fatal(err)
			}
			return saved
		}
		b.ready()
		first := snapshot()
		b.ready(func(c *Core) {
			if err := c.Restore(first); err != nil {
				b.Fatal(err)
			}
		})
		if snapshot().Digest() != first.Digest() {
			b.Error("a restart changed it")
		}
		b.api.with(func() { b.api.groups["new.example.com"] = fakeGroup{kind: "Gadget", origin: source.CRD} })
		if snapshot().Digest() == first.Digest() {
			b.Error("a new CRD did not change it")
		}
	})
}
