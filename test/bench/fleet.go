package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// statusProcessors is how many clusters Argo CD's controller loads at a time, by default.
const statusProcessors = 20

// fleetBench is one Breakwater, in whose Secrets many addresses lead to one API server with the CRDs.
type fleetBench struct {
	*bench
	front    *bed.Front
	clusters []*fleetCluster
	// cutWatches counts the clients' watches that ended early, whose clusters then cost too little.
	cutWatches atomic.Int64
}

type fleetCluster struct {
	name   string
	relay  *harness.Link
	config *rest.Config
}

func inFleet(use func(context.Context, *fleetBench) error) func(*bench, context.Context) error {
	return func(b *bench, ctx context.Context) error { return b.withFleet(ctx, use) }
}

// withFleet installs the CRDs in b's cluster, and starts a front in a hub that has none.
func (b *bench) withFleet(ctx context.Context, use func(context.Context, *fleetBench) error) (err error) {
	crds, origin, err := b.chooseCRDs()
	if err != nil {
		return err
	}
	b.report.preamble += fmt.Sprintf(" In the fleet, %d CRDs, %s.", len(crds), origin)
	if err := b.install(ctx, crds); err != nil {
		return err
	}
	hub, err := harness.StartCluster(ctx, harness.ClusterOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, hub.Close()) }()
	f := &fleetBench{bench: b}
	if f.front, err = bed.Start(ctx, hub, harness.BreakwaterOptions{Flags: []string{"--argocd-namespace=" + bed.Namespace, "--profiling"}}); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		err = errors.Join(err, f.front.Close())
		for _, c := range f.clusters {
			c.relay.Close()
		}
	}()
	return use(ctx, f)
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
	f.cutWatches.Add(1)
}

func (c *fleetCluster) time(ctx context.Context, request measure.Request) (time.Duration, error) {
	started := time.Now()
	reply, err := harness.Get(ctx, c.config, request.Path, "Accept", request.Accept, "Accept-Encoding", "gzip")
	if err == nil {
		err = reply.Expect(http.StatusOK)
	}
	return time.Since(started), err
}

// fleetUsage is a reading of the front after settleTime without requests.
type fleetUsage struct {
	measure.Usage
	// cores is the CPU that it used in that time.
	cores  float64
	series int
	disk   int
}

func (f *fleetBench) settle(ctx context.Context) (usage fleetUsage, err error) {
	var before measure.Usage
	for range 2 {
		before = usage.Usage
		select {
		case <-ctx.Done():
			return usage, ctx.Err()
		case <-time.After(settleTime / 2):
		}
		if usage.Usage, err = measure.UsageOf(f.front.PID()); err != nil {
			return usage, err
		}
	}
	usage.cores = ratio(usage.CPU-before.CPU, settleTime/2)
	if f.profiles {
		if err := f.saveProfiles(ctx); err != nil {
			return usage, err
		}
	}
	metrics, err := f.front.Metrics(ctx)
	if err != nil {
		return usage, err
	}
	for _, family := range metrics {
		usage.series += len(family.Metric)
	}
	snapshots, _ := filepath.Glob(filepath.Join(f.front.CacheDir, "clusters", "*", "*")) // The pattern is valid.
	for _, path := range snapshots {
		if info, err := os.Stat(path); err == nil {
			usage.disk += int(info.Size())
		}
	}
	if serving := int(metrics.Sum("breakwater_cluster_state", "state=serving")); serving != len(f.clusters)+1 || f.cutWatches.Load() > 0 {
		return usage, fmt.Errorf("%d of %d clusters are being served, and %d watches were cut", serving-1, len(f.clusters), f.cutWatches.Load())
	}
	return usage, nil
}

func (f *fleetBench) saveProfiles(ctx context.Context) error {
	for kind, query := range map[string]string{"heap": "heap?gc=1", "goroutine": "goroutine", "cpu": "profile?seconds=5"} {
		reply, err := harness.Get(ctx, &rest.Config{Host: f.front.MetricsURL}, "/debug/pprof/"+query)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(f.out, fmt.Sprintf("fleet-%d-%s.prof", len(f.clusters), kind)), reply.Body, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// fleetMemory measures a cluster that shares no CRD while the front is small enough for one to show, and then each size.
func fleetMemory(ctx context.Context, f *fleetBench) error {
	if err := f.unsharedCost(ctx); err != nil {
		return err
	}
	targets := map[int]uint64{100: 600e6, 200: 1e9, 500: 1e9}
	largest := f.options.clusters
	for _, count := range append(slices.DeleteFunc([]int{10, 50, 100, 200}, func(n int) bool { return n >= largest }), largest) {
		if err := f.grow(ctx, count, f.cluster, f.agent); err != nil {
			return err
		}
		usage, err := f.settle(ctx)
		if err != nil {
			return err
		}
		measured := row{
			what:       fmt.Sprintf("Fleet of %d active clusters: resident memory", len(f.clusters)),
			breakwater: fmt.Sprintf("%s, peak %s; idle CPU %s cores; %d series; snapshots %s", size(usage.Resident), size(usage.PeakResident), number(usage.cores), usage.series, size(usage.disk)),
		}
		if target, set := targets[count]; set {
			measured.verdict = judge(size(target), usage.Resident <= target, "")
		}
		f.report.compare(measured)
		progress("  %s", measured.breakwater)
	}
	return f.restart(ctx)
}

// restart replaces the front as a new pod would, with no snapshots. All the clients come back at once.
func (f *fleetBench) restart(ctx context.Context) error {
	progress("Fleet: restart")
	f.front.Kill()
	if err := errors.Join(os.RemoveAll(filepath.Join(f.front.CacheDir, "clusters")), f.front.Start(ctx)); err != nil {
		return err
	}
	started := time.Now()
	for _, c := range f.clusters {
		go f.watch(ctx, c)
	}
	// Each cluster gets its own patience, since they start in turns.
	for _, c := range f.clusters {
		if _, err := f.front.Await(ctx, c.name, fleetstatus.Serving); err != nil {
			return err
		}
	}
	took := time.Since(started)
	usage, err := measure.UsageOf(f.front.PID())
	text := fmt.Sprintf("all served after %s and %s of CPU; peak %s", duration(took), duration(usage.CPU), size(usage.PeakResident))
	f.report.compare(row{what: fmt.Sprintf("Fleet of %d active clusters: a restart with no snapshots", len(f.clusters)), breakwater: text})
	progress("  %s", text)
	return err
}

// unsharedCost adds the first cluster with the CRDs, which shares only the built-in APIs with the hub.
func (f *fleetBench) unsharedCost(ctx context.Context) error {
	var usages [2]fleetUsage
	for count := range usages {
		err := f.grow(ctx, count, f.cluster, f.agent)
		if err == nil {
			usages[count], err = f.settle(ctx)
		}
		if err != nil {
			return err
		}
	}
	text := fmt.Sprintf("%s more, on %s with no cluster", size(usages[1].Resident-min(usages[0].Resident, usages[1].Resident)), size(usages[0].Resident))
	f.report.compare(row{what: "Fleet: resident memory of a cluster that shares no CRD", breakwater: text})
	progress("  %s", text)
	return nil
}

// fleetLatency times 80 clusters while 20 others answer, and while they are silent, in turns.
// The 20 are asked all along, as Argo CD would ask them.
func fleetLatency(ctx context.Context, f *fleetBench) error {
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
