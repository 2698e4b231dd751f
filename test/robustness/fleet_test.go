package robustness

import (
	"context"
	"errors"
	"fmt"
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
	var settled fleetFootprint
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
		if round == 1 {
			settled = r.awaitFootprint(ctx, nil)
		} else {
			r.awaitFootprint(ctx, &settled)
		}
	}
	stopAgents()
	t.Logf("seed %d: %d clusters came and went; footprint %+v after the first round and %+v at the end", *seed, visits, settled, r.awaitFootprint(ctx, &settled))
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

// awaitFootprint waits until no visitor has a series or a folder, and the front is about as small as it was.
func (r *fleetRun) awaitFootprint(ctx context.Context, was *fleetFootprint) (now fleetFootprint) {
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
		if folders, _ := os.ReadDir(filepath.Join(r.front.CacheDir, "clusters")); len(folders) > len(r.steady) {
			return fmt.Errorf("there are %d folders", len(folders))
		}
		now = fleetFootprint{int(metrics.Sum("go_goroutines")), int(metrics.Sum("process_open_fds")), int(metrics.Sum("go_memstats_heap_alloc_bytes") / 1e6)}
		if was != nil && (now.Goroutines > was.Goroutines+50 || now.Files > was.Files+20 || now.HeapMB > 2*was.HeapMB+20) {
			return fmt.Errorf("the footprint is %+v, and was %+v", now, *was)
		}
		return nil
	})
	return now
}
