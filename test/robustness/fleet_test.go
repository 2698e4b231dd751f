package robustness

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// fleetRun has steady clusters, which nothing is done to, and visitors, which come, suffer a fault and go.
type fleetRun struct {
	t     *testing.T
	front *bed.Front
	// The steady clusters are addresses of hub. Visitors lead to hub or to other.
	hub, other *harness.Cluster
	steady     []*steadyCluster
}

// TestPromise9WhileClustersComeAndGo checks that the steady clusters notice nothing: no request fails,
// no document is stale or lacks a new kind, and no watch is cut. It also checks that visitors leave nothing behind.
func TestPromise9WhileClustersComeAndGo(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	r := &fleetRun{t: t, hub: harness.NewCluster(t, harness.ClusterOptions{}), other: harness.NewCluster(t, harness.ClusterOptions{})}
	r.front = bed.New(t, r.hub, harness.BreakwaterOptions{Flags: []string{"--argocd-namespace=" + bed.Namespace}})
	stopAgents := r.startSteadyAgents(ctx)
	defer stopAgents()

	random := rand.New(rand.NewPCG(*seed, 200))
	before, after := r.smallestFootprint(ctx), fleetFootprint{}
	visits := 0
	for round, deadline := 1, time.Now().Add(*soak); !t.Failed() && (round == 1 || time.Now().Before(deadline)); round++ {
		var visitors sync.WaitGroup
		for _, fault := range choose(random, r.faults(), round == 1) {
			own := rand.New(rand.NewPCG(*seed, random.Uint64()))
			visits++
			visitors.Go(func() {
				if err := r.visit(ctx, fault, own); err != nil {
					t.Errorf("round %d, %s: %v", round, fault.name, err)
				}
			})
		}
		visitors.Wait()
		after = r.awaitNothingLeft(ctx, before)
	}
	stopAgents()
	t.Logf("seed %d: %d clusters came and went; footprint %+v before them and %+v after", *seed, visits, before, after)
	for _, c := range r.steady {
		t.Logf("%s: %d requests, %d new kinds, %d watch events", c.name, c.requests.Load(), c.kinds.Load(), c.events.Load())
		if c.kinds.Load() == 0 || c.events.Load() == 0 {
			t.Errorf("%s had too little traffic to show anything", c.name)
		}
	}
}

const visitorPrefix = "visitor-"

// A visitor is a cluster in one visit.
type visitor struct {
	name   string
	relay  *harness.Link
	routed *rest.Config
}

// A fleetFault returns once it has been proved to have fired. What it starts lasts until ctx ends.
type fleetFault struct {
	name string
	// onOther picks the control plane that no steady cluster uses. One fault a round may do so.
	onOther bool
	inject  func(ctx context.Context, v visitor) error
}

func (r *fleetRun) faults() []fleetFault {
	failing := func(ctx context.Context, config *rest.Config) error {
		client, err := bed.Client(ctx, config)
		if err != nil {
			return err
		}
		return harness.Until(ctx, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			if reply, err := harness.Get(ctx, client, "/api/v1/namespaces/default"); err == nil && reply.Status == http.StatusOK {
				return errors.New("the cluster still answers")
			}
			return nil
		})
	}
	return []fleetFault{
		{name: "silent", inject: func(ctx context.Context, v visitor) error {
			client, err := bed.Client(ctx, v.routed)
			if err != nil {
				return err
			}
			v.relay.Silence()
			// These pile up in the front, as a controller's workers do.
			for i := range 200 {
				go func() { _, _ = harness.Get(ctx, client, []string{"/apis", "/openapi/v2", "/api/v1/pods"}[i%3]) }()
			}
			return failing(ctx, client)
		}},
		{name: "refusing", inject: func(ctx context.Context, v visitor) error {
			v.relay.Refuse()
			return failing(ctx, v.routed)
		}},
		{name: "malformed", inject: func(ctx context.Context, v visitor) error {
			secret := bed.Secret(v.name, v.routed)
			secret.Data["config"] = []byte("{")
			return errors.Join(r.front.Put(ctx, secret), failing(ctx, v.routed))
		}},
		{name: "wrong-token", inject: func(ctx context.Context, v visitor) error {
			wrong := rest.CopyConfig(v.routed)
			wrong.BearerToken = "revoked"
			err := r.front.Put(ctx, bed.Secret(v.name, wrong))
			v.relay.Cut()
			return errors.Join(err, failing(ctx, wrong))
		}},
		{name: "paused", onOther: true, inject: func(ctx context.Context, v visitor) error {
			r.other.Pause()
			return failing(ctx, v.routed)
		}},
	}
}

// visit adds a cluster, uses it, keeps it broken until each steady cluster has done a turn of its work, and removes it.
func (r *fleetRun) visit(ctx context.Context, fault fleetFault, random *rand.Rand) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	plane := r.hub
	if fault.onOther {
		plane = r.other
		defer plane.Resume()
	}
	relay, err := harness.StartLink(plane.URL)
	if err != nil {
		return err
	}
	defer relay.Close()
	sleep(ctx, upTo(random, 2*time.Second))

	v := visitor{name: visitorPrefix + fault.name, relay: relay}
	if v.routed, err = r.front.Add(ctx, v.name, relay.Route(plane.Config(plane.Admin))); err != nil {
		return err
	}
	if err := r.front.Wake(ctx, v.name, v.routed); err != nil {
		return err
	}
	if err := fault.inject(ctx, v); err != nil {
		return err
	}
	for _, c := range r.steady {
		// The turn that is under way may have begun before the fault.
		turns := c.kinds.Load() + 2
		err := harness.Until(ctx, func(context.Context) error {
			if c.kinds.Load() < turns && !r.t.Failed() {
				return fmt.Errorf("promise 9: %s makes no progress", c.name)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	sleep(ctx, upTo(random, 2*time.Second))
	return r.front.Remove(ctx, v.name)
}

type fleetFootprint struct{ Goroutines, Files, HeapMB int }

func footprintOf(metrics harness.Metrics) fleetFootprint {
	return fleetFootprint{int(metrics.Sum("go_goroutines")), int(metrics.Sum("process_open_fds")), int(metrics.Sum("go_memstats_heap_alloc_bytes") / 1e6)}
}

// smallestFootprint watches the front while the steady clusters do some turns, whose passing work must not count as its size.
func (r *fleetRun) smallestFootprint(ctx context.Context) fleetFootprint {
	least := fleetFootprint{math.MaxInt, math.MaxInt, math.MaxInt}
	harness.Eventually(r.t, "the steady clusters to settle", func() error {
		metrics, err := r.front.Metrics(ctx)
		if err != nil {
			return err
		}
		for _, c := range r.steady {
			// The first turn opens connections that stay.
			if c.kinds.Load() == 0 {
				return errors.New("they have just begun")
			}
		}
		now := footprintOf(metrics)
		least = fleetFootprint{min(least.Goroutines, now.Goroutines), min(least.Files, now.Files), min(least.HeapMB, now.HeapMB)}
		if r.steady[0].kinds.Load() < 4 && !r.t.Failed() {
			return errors.New("they have done too few turns")
		}
		return nil
	})
	if min(least.Goroutines, least.Files, least.HeapMB) == 0 {
		r.t.Fatalf("a metric is missing from %+v", least)
	}
	return least
}

// awaitNothingLeft waits until no visitor has a series or a folder, and the front is as small as before the first came.
func (r *fleetRun) awaitNothingLeft(ctx context.Context, before fleetFootprint) (now fleetFootprint) {
	// The steady clusters may have opened a few more connections. A round has five visitors, so three goroutines
	// or two sockets for each are over this. The soak has the same bound for all its rounds, and so finds smaller leaks.
	const moreGoroutines, moreFiles = 14, 9
	harness.Eventually(r.t, "the visitors to leave nothing behind", func() error {
		metrics, err := r.front.Metrics(ctx)
		if err != nil {
			return err
		}
		for name, family := range metrics {
			for _, series := range family.Metric {
				for _, label := range series.Label {
					if label.GetName() == "cluster" && strings.HasPrefix(label.GetValue(), visitorPrefix) {
						return fmt.Errorf("%s has a series of %s", name, label.GetValue())
					}
				}
			}
		}
		if folders, err := os.ReadDir(filepath.Join(r.front.CacheDir, "clusters")); err != nil || len(folders) > len(r.steady) {
			return errors.Join(err, fmt.Errorf("there are %d folders", len(folders)))
		}
		if now = footprintOf(metrics); now.Goroutines > before.Goroutines+moreGoroutines || now.Files > before.Files+moreFiles || now.HeapMB > 2*before.HeapMB+20 {
			return fmt.Errorf("the footprint is %+v, and was %+v", now, before)
		}
		return nil
	})
	return now
}
