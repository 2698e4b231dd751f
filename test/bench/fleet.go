package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// stepTimeout bounds each step of the fleet scenario.
const stepTimeout = 6 * time.Minute

// fleetTally is what test/argocd prints under -measure=fleet.
type fleetTally struct {
	Loaded, FailedLoads, LeanSchemas, FailedRequests, CutReplies, Writes, FailedWrites int
	FirstError                                                                         string
}

func (t fleetTally) failures() int {
	return t.FailedLoads + t.FailedRequests + t.CutReplies + t.FailedWrites
}

// fleetRun is Argo CD's engine with many clusters. front is nil for direct access.
type fleetRun struct {
	*bench
	standIn *standIn
	front   *bed.Front
	engine  *harness.Process
	watches int64
}

// withFleetFront runs Breakwater in fleet mode in a hub, with the memory limit that a container of -memory would give it.
func (b *bench) withFleetFront(ctx context.Context, hub *harness.Cluster, use func(*bed.Front) error) error {
	front, err := bed.Start(ctx, hub, harness.BreakwaterOptions{
		Cold:  true,
		Flags: []string{"--argocd-namespace=" + bed.Namespace, "--profiling"}, Env: []string{fmt.Sprintf("GOMEMLIMIT=%dMiB", b.memoryMiB*9/10)},
	})
	if err != nil {
		return err
	}
	return errors.Join(use(front), front.Close())
}

// fleet takes Argo CD's engine through a start, a relist and a restart of each side.
func (b *bench) fleet(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := b.installKinds(ctx); err != nil {
		return err
	}
	f := &fleetRun{bench: b, watches: int64(b.clusters * b.kinds)}
	if f.standIn, err = startStandIn(ctx, b.cluster, b.clusters, b.largeClusters); err != nil {
		return err
	}
	b.report.preamble += fmt.Sprintf(" A fleet of %d clusters of %d kinds, %d of them large, in %d MiB.", b.clusters, b.kinds, b.largeClusters, b.memoryMiB)
	defer func() { f.engine.Kill() }()
	config := b.cluster.Config(b.agent)
	f.engine = &harness.Process{}
	steps := []struct {
		what   string
		begin  func() error
		direct string
	}{
		{what: "a cold start", begin: func() error { return f.startEngine(config) }},
		{what: "every kind is listed again", begin: func() error { f.standIn.expireWatches(); return nil }},
		{what: "Argo CD restarts", begin: func() error { return f.startEngine(config) }},
		{what: "Breakwater is killed, and restarts with no snapshots", begin: func() error {
			f.front.Kill()
			return errors.Join(os.RemoveAll(filepath.Join(f.front.CacheDir, "clusters")), f.front.Start(ctx))
		}},
	}
	for i := 0; i < 2 && b.compareDirect; i++ {
		if steps[i].direct, _, err = f.step(ctx, steps[i].begin); err != nil {
			return fmt.Errorf("directly, %s: %w", steps[i].what, err)
		}
		progress("  directly, %s: %s", steps[i].what, steps[i].direct)
	}
	steps[2].direct = steps[0].direct
	f.engine.Kill()

	return b.withFleetFront(ctx, b.cluster, func(front *bed.Front) error {
		f.front, config = front, front.Route(config)
		if err := f.addSecrets(ctx, config); err != nil {
			return err
		}
		for i, step := range steps {
			outcome, failures, err := f.step(ctx, step.begin)
			measured := row{what: "Fleet: " + step.what, direct: step.direct, breakwater: outcome}
			if i < len(steps)-1 {
				measured.verdict = judge("no failed request", failures == 0 && err == nil, "")
			}
			if b.report.compare(measured); err != nil {
				return fmt.Errorf("%s: %w", step.what, err)
			}
			b.saveProfile(ctx, front.MetricsURL, fmt.Sprint("fleet-", i), "heap", "heap")
		}
		return nil
	})
}

// installKinds adds small CRDs until Argo CD has -kinds kinds to watch.
func (b *bench) installKinds(ctx context.Context) error {
	lists, err := b.cluster.Client.Discovery().ServerPreferredResources()
	if err != nil {
		return err
	}
	builtIn := 0
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "watch"}}, lists) {
		builtIn += len(list.APIResources)
	}
	if b.kinds < builtIn {
		return fmt.Errorf("-kinds must be at least the %d that are built in", builtIn)
	}
	var crds []*harness.CRD
	for i := range b.kinds - builtIn {
		crds = append(crds, crdgen.Simple(fmt.Sprintf("group%d.example.com", i/10), fmt.Sprintf("Kind%dx", i)))
	}
	return b.install(ctx, crds)
}

func (f *fleetRun) addSecrets(ctx context.Context, routed *rest.Config) error {
	for i, server := range f.standIn.servers {
		config := rest.CopyConfig(routed)
		config.Host = server
		if err := f.front.Put(ctx, bed.Secret(fmt.Sprint("cluster-", i), config)); err != nil {
			return err
		}
	}
	_, err := f.front.Await(ctx, fmt.Sprint("cluster-", f.clusters-1), fleetstatus.Idle)
	return err
}

// startEngine replaces the engine that is running, if any.
func (f *fleetRun) startEngine(config *rest.Config) error {
	f.engine.Kill()
	path, err := harness.ArgoBinary()
	if err != nil {
		return err
	}
	f.engine = &harness.Process{
		Path: path, Args: append([]string{"-measure=fleet"}, f.standIn.servers...),
		Env: []string{"KUBECONFIG=" + f.path("kubeconfig")}, LogPath: f.path(fmt.Sprint("engine-", time.Now().UnixNano())),
	}
	return errors.Join(harness.WriteKubeconfig(f.path("kubeconfig"), config), f.engine.Launch())
}

func (f *fleetRun) tally() (tally fleetTally) {
	for _, line := range slices.Backward(strings.Split(f.engine.Log(), "\n")) {
		if json.Unmarshal([]byte(line), &tally) == nil {
			break
		}
	}
	return tally
}

// step calls begin, and waits until every watch has been opened anew and every cluster is served. It also
// ends when the replica is full, and all that is left to happen is for watches to wait.
func (f *fleetRun) step(ctx context.Context, begin func() error) (outcome string, failures int, err error) {
	engine, before, opened := f.engine, f.tally(), f.standIn.opened.Load()
	if err := begin(); err != nil {
		return "", 0, err
	}
	if f.engine != engine {
		before = fleetTally{}
	}
	var took time.Duration
	var report fleetstatus.Report
	started, lastOpened, full := time.Now(), time.Now(), false
	for seen := opened; err == nil; err = pause(ctx, time.Second/2) {
		if now := f.standIn.opened.Load(); now != seen {
			seen, lastOpened = now, time.Now()
		}
		if f.front != nil {
			report, _ = f.front.Report(ctx) // A busy replica may be slow to answer.
		}
		loaded := f.tally().Loaded == f.clusters
		full = loaded && report.Capacity.Waiting > 0 && time.Since(lastOpened) > 10*time.Second
		if took == 0 && (full || loaded && seen-opened >= f.watches && f.standIn.open.Load() >= f.watches) {
			took = lastOpened.Sub(started)
		}
		if took > 0 && (f.front == nil || report.Clusters != nil && (full || unserved(report) == 0)) {
			break
		}
		if !f.engine.Running() {
			err = errors.New("the engine has crashed, as it does when the dial for a list times out")
			break
		}
		if time.Since(started) > stepTimeout {
			err = fmt.Errorf("it is not over after %v", stepTimeout)
			break
		}
	}
	now := f.tally()
	outcome = fmt.Sprintf("%s to %d watches. Failed: %d loads, %d requests, %d of %d writes; %d replies cut", duration(took), f.standIn.open.Load(),
		now.FailedLoads-before.FailedLoads, now.FailedRequests-before.FailedRequests, now.FailedWrites-before.FailedWrites, now.Writes-before.Writes, now.CutReplies-before.CutReplies)
	if failures = now.failures() - before.failures(); failures > 0 {
		progress("  the engine's first error: %s", now.FirstError)
	}
	if f.front != nil {
		usage, usageErr := measure.UsageOf(f.front.PID())
		outcome += fmt.Sprintf(". Over after %s, with %d clusters not served; %d lean schemas; %s in use of %s, %d watches wait; peak so far %s, CPU so far %s",
			duration(time.Since(started)), unserved(report), now.LeanSchemas, size(int(report.Capacity.Used)), size(int(report.Capacity.Room)), report.Capacity.Waiting, size(usage.PeakResident), duration(usage.CPU))
		err = errors.Join(err, usageErr)
	}
	return outcome, failures, err
}

func unserved(report fleetstatus.Report) (count int) {
	for _, c := range report.Clusters {
		if c.State != fleetstatus.Serving {
			count++
		}
	}
	return count
}
