package front

import (
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"breakwater.dev/breakwater/test/harness"
)

func testPastCapacity(t *testing.T, b bed) {
	// The limit leaves room for under 2,000 watches.
	const tooMany, openers = 2500, 16
	ctx, small := t.Context(), newBed(t, b.cluster, harness.BreakwaterOptions{Env: []string{"GOMEMLIMIT=64MiB"}})
	harness.Must(t, b.cluster.EnsureNamespace(ctx, "crowded"))
	secrets := small.client.CoreV1().Secrets("crowded")
	awaitMetric := func(what, name string, labels ...string) {
		harness.Eventually(t, what, func() error {
			metrics, err := small.front.Metrics(ctx)
			harness.Must(t, err)
			return expect(metrics.Sum(name, labels...) > 0)
		})
	}

	var left atomic.Int32
	var opening errgroup.Group
	left.Store(tooMany)
	opened := make(chan watch.Interface, tooMany)
	for range openers {
		opening.Go(func() error {
			for left.Add(-1) >= 0 {
				watcher, err := secrets.Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
				if err != nil {
					return err
				}
				opened <- watcher
			}
			return nil
		})
	}
	awaitMetric("a watch to wait for room", "breakwater_memory_budget_revoked_total", "part=open")
	left.Store(0)
	harness.Eventually(t, "the log to say so", func() error { return expect(strings.Contains(small.front.Log(), "New watches wait")) })

	t.Log("Reads, writes and running watches go on.")
	getOK(t, small.through, "/apis")
	_, err := secrets.Create(ctx, &corev1.Secret{ObjectMeta: named("news")}, metav1.CreateOptions{})
	harness.Must(t, err)
	readAndStop := func() {
		for range len(opened) {
			watcher := <-opened
			if event := next(t, watcher.ResultChan()); event.Type != watch.Added {
				t.Fatalf("got %v, want the new Secret", event)
			}
			watcher.Stop()
		}
	}
	readAndStop()

	t.Log("Those that waited start once others have ended.")
	harness.Must(t, opening.Wait())
	readAndStop()
	awaitMetric("room for more", "breakwater_watch_headroom")
}
