package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// statusProcessors is how many clusters Argo CD's controller loads at a time, by default.
const statusProcessors = 20

// fleetBench is one Breakwater, in whose Secrets many addresses lead to one API server.
type fleetBench struct {
	*bench
	front    *bed.Front
	clusters []*fleetCluster
}

type fleetCluster struct {
	name   string
	relay  *harness.Link
	config *rest.Config
}

// fleetLatency gives each cluster an address of the one API server, which is the hub too.
func (b *bench) fleetLatency(ctx context.Context) error {
	return b.withFleetFront(ctx, b.cluster, func(front *bed.Front) error {
		f := &fleetBench{bench: b, front: front}
		ctx, cancel := context.WithCancel(ctx)
		defer func() {
			cancel()
			for _, c := range f.clusters {
				c.relay.Close()
			}
		}()
		return f.timeOthers(ctx)
	})
}

// grow adds addresses of plane until the fleet has count clusters, and makes each active.
func (f *fleetBench) grow(ctx context.Context, count int, plane *harness.Cluster, user harness.User) error {
	progress("Fleet: %d clusters", count)
	var starting errgroup.Group
	starting.SetLimit(statusProcessors)
	for len(f.clusters) < count {
		relay, err := harness.StartLink(plane.URL)
		if err != nil {
			return errors.Join(err, starting.Wait())
		}
		c := &fleetCluster{name: fmt.Sprint("cluster-", len(f.clusters)), relay: relay}
		f.clusters = append(f.clusters, c)
		starting.Go(func() error { return f.activate(ctx, c, relay.Route(plane.Config(user))) })
	}
	return starting.Wait()
}

// activate does what Argo CD does at first: it reads discovery and the schema, and keeps a watch open.
func (f *fleetBench) activate(ctx context.Context, c *fleetCluster, direct *rest.Config) (err error) {
	direct.UserAgent = "argocd-application-controller/bench"
	if c.config, err = f.front.Add(ctx, c.name, direct); err != nil {
		return err
	}
	c.config.DisableCompression = true
	if c.config, err = bed.Client(ctx, c.config); err != nil {
		return err
	}
	if err := f.front.Wake(ctx, c.name, c.config); err != nil {
		return err
	}
	for _, request := range []measure.Request{measure.JSON("/version"), {Path: "/api", Accept: measure.Discovery().Accept}, measure.Discovery(), measure.V2()} {
		if _, err := c.time(ctx, request); err != nil {
			return err
		}
	}
	go f.watch(ctx, c)
	return nil
}

func (f *fleetBench) watch(ctx context.Context, c *fleetCluster) {
	_, _ = c.time(ctx, measure.JSON("/api/v1/namespaces/default/configmaps?watch=true&resourceVersion=0&timeoutSeconds=86400"))
}

func (c *fleetCluster) time(ctx context.Context, request measure.Request) (time.Duration, error) {
	started := time.Now()
	reply, err := harness.Get(ctx, c.config, request.Path, "Accept", request.Accept, "Accept-Encoding", "gzip")
	if err == nil {
		err = reply.Expect(http.StatusOK)
	}
	return time.Since(started), err
}

// timeOthers times 80 clusters while 20 others answer, and while they are silent, in turns.
// The 20 are asked all along, as Argo CD would ask them.
func (f *fleetBench) timeOthers(ctx context.Context) error {
	const clusters, silenced = 100, 20
	if err := f.grow(ctx, clusters, f.cluster, f.agent); err != nil {
		return err
	}
	requests := []measure.Request{measure.Discovery(), measure.V2(), measure.JSON("/api/v1/namespaces/default")}
	sick, others := f.clusters[:silenced], f.clusters[silenced:]
	for _, c := range sick {
		go c.keepAsking(ctx, requests)
	}
	// The silence outlasts the pings that find a dead connection, so that dialling again is measured too.
	window := max(f.window, time.Minute)
	var answering, silent measure.Series
	for range f.rounds {
		for _, c := range sick {
			if err := f.front.Wake(ctx, c.name, c.config); err != nil {
				return err
			}
		}
		answering.Merge(timeInTurn(ctx, others, requests, window/3))
		for _, c := range sick {
			c.relay.Silence()
		}
		silent.Merge(timeInTurn(ctx, others, requests, window))
		for _, c := range sick {
			c.relay.Resume()
		}
		if slices.ContainsFunc(sick, func(c *fleetCluster) bool { return c.relay.Held() == 0 }) {
			return errors.New("a silent cluster held nothing back")
		}
	}
	if failed := answering.Failed + silent.Failed; failed > 0 {
		return fmt.Errorf("%d requests to the other clusters failed", failed)
	}
	for _, p := range []float64{50, 99} {
		before, during := answering.Percentile(p), silent.Percentile(p)
		f.report.compare(row{
			what:       fmt.Sprintf("Fleet: p%.0f of 80 clusters, while 20 others answer and while they are silent", p),
			breakwater: duration(before) + " and " + duration(during), verdict: atMost("1.5×", ratio(during, before), 1.5),
		})
	}
	return ctx.Err()
}

// keepAsking starts a request each second, whether or not the last has ended.
func (c *fleetCluster) keepAsking(ctx context.Context, requests []measure.Request) {
	for i := 0; ctx.Err() == nil; i++ {
		go func() {
			ctx, cancel := context.WithTimeout(ctx, measure.ClientTimeout)
			defer cancel()
			_, _ = c.time(ctx, requests[i%len(requests)])
		}()
		time.Sleep(time.Second)
	}
}

func timeInTurn(ctx context.Context, clusters []*fleetCluster, requests []measure.Request, window time.Duration) (series measure.Series) {
	for i, end := 0, time.Now().Add(window); ctx.Err() == nil && time.Now().Before(end); i++ {
		series.Add(clusters[i/len(requests)%len(clusters)].time(ctx, requests[i%len(requests)]))
	}
	return series
}
