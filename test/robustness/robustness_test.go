package robustness

import (
	"context"
	"crypto/sha256"
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
	"breakwater.dev/breakwater/test/robustness/history"
)

var (
	seed = flag.Uint64("seed", 1, "decides the choice, order and timing of the faults")
	soak = flag.Duration("soak", 0, "repeat rounds for this long, and check that the footprint stays flat")
)

func TestPromisesHoldWhileFaultsComeAndGo(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	r := &run{t: t, seed: *seed, started: time.Now(), parsed: parser{seen: map[[sha256.Size]byte]func() *history.Document{}}}
	r.logf("seed %d", r.seed)
	faults, healthy := r.setUp(ctx)
	finishFollowing := r.followEtcd(ctx)
	stopAgents := r.startAgents(ctx)
	defer stopAgents()

	random := r.random(100)
	for round, deadline := 1, r.now()+*soak; !t.Failed() && (round == 1 || r.now() < deadline); round++ {
		r.logf("round %d", round)
		r.round(ctx, random, faults, round == 1)
		r.awaitHealthyUpstream(ctx, healthy, faults)
		r.logf("upstream is healthy")
		r.onEachReplica(func(replica int) { r.awaitRecovery(ctx, replica, healthy) })
		r.sampleFootprint(ctx)
	}
	stopAgents()
	finishFollowing()
	r.check()
}

func (r *run) setUp(ctx context.Context) ([]apiFault, baseline) {
	t := r.t
	r.cluster = harness.NewCluster(t, harness.ClusterOptions{})
	var err error
	r.agent, err = r.cluster.NewUser(ctx, "agent", harness.Rule("*", "*", "get", "list", "watch", "create", "update", "patch"))
	harness.Must(t, err)
	harness.Must(t, r.cluster.EnsureNamespace(ctx, namespace))
	for i := range objectCount {
		r.createObject(ctx, objectName(i))
	}
	harness.Must(t, r.cluster.InstallCRDs(ctx, crdgen.Simple(churnGroup, "Anchor")))
	faults := r.apiFaults(ctx)
	r.logf("the backends are registered")
	healthy := r.takeBaseline(ctx, faults)
	r.logf("upstream is healthy")

	permanent := []string{"apps/Deployment", churnGroup + "/Anchor"}
	for _, fault := range faults {
		if !fault.transient {
			permanent = append(permanent, fault.group+"/"+fault.kind)
		}
	}
	for _, name := range permanent {
		record(r, &r.history.Kinds, history.Kind{Name: name, Permanent: true, Span: history.Span{Start: r.now(), End: forever}})
	}
	for i := range r.replicas {
		r.replicas[i] = harness.NewBreakwater(t, r.cluster, harness.BreakwaterOptions{Flags: []string{"--profiling"}})
	}
	return faults, healthy
}

func (r *run) startAgents(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var agents sync.WaitGroup
	for replica := range r.replicas {
		agents.Go(func() { r.write(ctx, replica) })
		agents.Go(func() { r.watch(ctx, replica) })
		agents.Go(func() { r.trespass(ctx, replica) })
		for _, reader := range r.readers(replica) {
			agents.Go(func() { repeat(ctx, 500*time.Millisecond, reader.read) })
		}
	}
	agents.Go(func() { r.churn(ctx) })
	agents.Go(func() { repeat(ctx, time.Second, r.probeDirectly) })
	return func() {
		cancel()
		agents.Wait()
	}
}

func (r *run) onEachReplica(do func(replica int)) {
	var wg sync.WaitGroup
	for replica := range r.replicas {
		wg.Go(func() { do(replica) })
	}
	wg.Wait()
}

// round breaks some APIs, has the real clients deploy, and then takes servers away one after
// another. Each API is healed as one of those outages begins, or after the last.
func (r *run) round(ctx context.Context, random *rand.Rand, faults []apiFault, everything bool) {
	faults, outages := choose(random, faults, everything), choose(random, r.outages(), everything)
	active := make([]history.Fault, len(faults))
	var injecting, healing sync.WaitGroup
	for i, fault := range faults {
		own := r.random(random.Uint64())
		injecting.Go(func() { active[i] = r.inject(ctx, fault, own) })
	}
	injecting.Wait()
	r.deploy(ctx, random.IntN(len(r.replicas)))

	defer healing.Wait()
	healAt := make([]int, len(faults))
	for i := range faults {
		// Half of them outlast every outage.
		healAt[i] = min(random.IntN(2*len(outages)), len(outages))
	}
	for step := range len(outages) + 1 {
		for i, fault := range faults {
			if healAt[i] == step {
				healing.Go(func() { r.heal(ctx, fault, active[i]) })
			}
		}
		if step < len(outages) {
			r.suffer(ctx, outages[step], upTo(random, 3*time.Second))
			sleep(ctx, upTo(random, 2*time.Second))
		}
	}
}

func (r *run) inject(ctx context.Context, fault apiFault, random *rand.Rand) history.Fault {
	sleep(ctx, upTo(random, 2*time.Second))
	active := history.Fault{Name: fault.name, Span: history.Span{Start: r.now()}}
	proof, err := fault.inject(ctx, random)
	if err != nil {
		r.t.Errorf("injecting %s: %v", fault.name, err)
		return active
	}
	active.Proof, active.Certain.Start = proof, r.now()
	r.logf("%s: %s", fault.name, proof)
	r.onEachReplica(func(replica int) { r.awaitNotice(ctx, replica, fault) })
	return active
}

func (r *run) heal(ctx context.Context, fault apiFault, active history.Fault) {
	active.Certain.End = r.now()
	r.insist(ctx, "healing "+fault.name, fault.heal)
	active.End = r.now()
	record(r, &r.history.Faults, active)
	r.logf("%s: healed", fault.name)
}

// choose returns all or some of the items, at least one, in a random order.
func choose[T any](random *rand.Rand, items []T, all bool) []T {
	items = slices.Clone(items)
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	if all {
		return items
	}
	return items[:1+random.IntN(len(items))]
}

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}

func (r *run) check() {
	r.logf("%d faults", len(r.history.Faults))
	for _, tally := range r.history.Tallies() {
		r.logf("%d %s", tally.Count, tally.What)
	}
	checks := history.Checks()
	if *soak > 0 {
		checks = append(checks, history.FlatFootprint())
	}
	for _, check := range checks {
		r.t.Run(check.Name, func(t *testing.T) {
			const shown = 8
			violations := check.Violations(&r.history)
			for _, violation := range violations[:min(len(violations), shown)] {
				t.Error(violation)
			}
			if len(violations) > shown {
				t.Errorf("and %d more", len(violations)-shown)
			}
		})
	}
}
