package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/internal/upstream"
	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// No input is known to cause a panic, so this runs an upstream in the test's process, on a transport that does.
func TestAClusterStartsAgainAfterAPauseAndAfterAPanic(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	var ownReads atomic.Int32
	account := hub.Config(hub.argo)
	account.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if ownReads.Add(1); broken.Load() && strings.HasSuffix(r.URL.Path, "/customresourcedefinitions") {
				panic("injected")
			}
			return next.RoundTrip(r)
		})
	})
	callers, err := rest.TransportFor(hub.Config(harness.User{}))
	harness.Must(t, err)
	ctx, stop := context.WithCancel(klog.NewContext(t.Context(), logr.Discard()))
	pause := upstream.Pause{Until: time.Now().Add(2 * time.Second), Cause: errors.New("a crash loop")}
	u, err := upstream.New(ctx, upstream.Config{
		Pace: upstream.Thrifty(), Account: account, Callers: callers, Builds: build.NewPool(), SnapshotPath: filepath.Join(t.TempDir(), "snapshot"), Pause: pause,
	})
	harness.Must(t, err)
	broken.Store(true)
	ended := make(chan error)
	go func() { ended <- u.Run(ctx) }()
	defer func() { stop(); harness.Must(t, <-ended) }()
	expectDiscovery := func() {
		t.Helper()
		r, w := httptest.NewRequestWithContext(ctx, http.MethodGet, "/apis", nil), httptest.NewRecorder()
		r.Header.Set("Authorization", "Bearer "+hub.argo.Token)
		if u.ServeHTTP(w, r); !strings.Contains(w.Body.String(), hub.group) {
			t.Fatalf("/apis gives %d %.200s", w.Code, w.Body)
		}
	}

	expectDiscovery()
	if reads := ownReads.Load(); reads > 0 && time.Now().Before(pause.Until) {
		t.Errorf("it made %d reads of its own during the pause", reads)
	}
	harness.Eventually(t, "the panic to show in the status and in readiness", func() error {
		if row, ready := u.Status(), u.Ready(); row.State != fleetstatus.Forwarding || !strings.Contains(row.Problem, "injected") || ready == nil {
			return fmt.Errorf("%+v, %w", row, ready)
		}
		return nil
	})
	expectDiscovery()
	harness.Eventually(t, "a replica that goes on failing to be ready to forward", u.Ready)

	broken.Store(false)
	harness.Eventually(t, "the documents to be served", func() error {
		if row := u.Status(); row.State != fleetstatus.Serving || row.Problem != "" {
			return fmt.Errorf("%+v", row)
		}
		return nil
	})
	expectDiscovery()
}

func TestAClusterThatHasNoRoomToStartOnlyForwards(t *testing.T) {
	t.Parallel()
	var short atomic.Bool
	var ownReads atomic.Int32
	short.Store(true)
	account, turn := hub.Config(hub.argo), make(chan struct{})
	account.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) { ownReads.Add(1); return next.RoundTrip(r) })
	})
	callers, err := rest.TransportFor(hub.Config(harness.User{}))
	harness.Must(t, err)
	ctx, stop := context.WithCancel(klog.NewContext(t.Context(), logr.Discard()))
	u, err := upstream.New(ctx, upstream.Config{
		Pace: upstream.Thrifty(), Account: account, Callers: callers, Builds: build.NewPool(), SnapshotPath: filepath.Join(t.TempDir(), "snapshot"),
		MemoryIsShort: short.Load, AwaitTurn: func(context.Context) { <-turn },
	})
	harness.Must(t, err)
	ended := make(chan error)
	go func() { ended <- u.Run(ctx) }()
	defer func() { stop(); harness.Must(t, <-ended) }()

	r, w := httptest.NewRequestWithContext(ctx, http.MethodGet, "/apis", nil), httptest.NewRecorder()
	r.Header.Set("Authorization", "Bearer "+hub.argo.Token)
	if u.ServeHTTP(w, r); !strings.Contains(w.Body.String(), hub.group) || ownReads.Load() > 0 {
		t.Errorf("after %d reads of its own, /apis gives %d %.200s", ownReads.Load(), w.Code, w.Body)
	}
	if row := u.Status(); row.State != fleetstatus.Forwarding || !strings.Contains(row.Problem, "memory limit") {
		t.Errorf("its status is %+v", row)
	}
	close(turn)
	harness.Eventually(t, "a cluster that has had its turn to be served, however short memory is", func() error {
		if row := u.Status(); row.State != fleetstatus.Serving {
			return fmt.Errorf("%+v", row)
		}
		return nil
	})
}

func TestARefusedAccountShowsItsCause(t *testing.T) {
	t.Parallel()
	direct := other.at(t, harness.User{Token: "expired"})
	routed, err := front.Add(t.Context(), "refused", direct)
	harness.Must(t, err)
	get(t, routed, "/api", http.StatusUnauthorized)
	routed.BearerToken = other.argo.Token
	get(t, routed, "/api", http.StatusOK)
	row, err := front.Await(t.Context(), "refused", fleetstatus.Forwarding)
	if harness.Must(t, err); !strings.Contains(row.Problem, "does not accept the credentials") {
		t.Errorf("its problem is %q", row.Problem)
	}
	awaitMetric(t, front.Breakwater, "breakwater_forwarding_only", "cluster=refused")

	harness.Must(t, front.Put(t.Context(), bed.Secret("refused", routed)))
	harness.Must(t, front.Wake(t.Context(), "refused", routed))
}

func TestACrashLoopEndsInForwarding(t *testing.T) {
	t.Parallel()
	ctx, folder := t.Context(), t.TempDir()
	remote := other.at(t, other.argo)
	harness.Must(t, harness.WriteKubeconfig(filepath.Join(folder, "remote"), remote))
	replica := bed.New(t, hub.Cluster, harness.BreakwaterOptions{Flags: []string{"--clusters-dir=" + folder}})
	served := func() float64 {
		get(t, replica.Config(hub.argo), "/apis", http.StatusOK)
		get(t, replica.Route(remote), "/apis", http.StatusOK)
		metrics, err := replica.Metrics(ctx)
		harness.Must(t, err)
		return metrics.Sum("breakwater_document_requests_total")
	}
	die := func() {
		replica.Process.Kill()
		harness.Must(t, replica.Start(ctx))
	}

	if die(); served() == 0 {
		t.Fatal("one death stops the documents")
	}
	if die(); served() != 0 {
		t.Fatal("after two deaths it serves documents")
	}
	for _, name := range []string{"in-cluster", "remote"} {
		row, err := replica.Await(ctx, name, fleetstatus.Forwarding)
		if harness.Must(t, err); !strings.Contains(row.Problem, "died 2 times") {
			t.Errorf("the problem of %s is %q", name, row.Problem)
		}
		awaitMetric(t, replica.Breakwater, "breakwater_forwarding_only", "cluster="+name)
	}
	if !strings.Contains(replica.Log(), "crash loop") {
		t.Error("the log does not say so")
	}

	harness.Must(t, replica.Restart(ctx))
	if _, err := os.Stat(filepath.Join(replica.CacheDir, "running")); err != nil || served() == 0 {
		t.Errorf("after a clean restart it should be recorded, and serve: %v", err)
	}
}
