package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
)

const (
	overloadTarget = 512e6
	// overloadTime is how long a load is kept up once all of it has been sent.
	overloadTime = 8 * time.Second
)

// An overload is one way for a client, a backend or a file to make Breakwater hold memory.
type overload struct {
	what string
	// run returns when the load has done its worst, and says what came of it. It fails if the load
	// did not reach Breakwater. Whatever it leaves open ends with ctx.
	run func(ctx context.Context, trial *trial) (outcome string, err error)
}

// A trial is one overload on a new Breakwater process, while a bystander goes about its work.
type trial struct {
	*bench
	bystander measure.Target
	// object is what the bystander gets.
	object measure.Request
	// peak is the highest of the processes that have ended.
	peak uint64
	// v2 and get hold the bystander's requests.
	v2, get       measure.Series
	stopBystander func()
}

func (b *bench) overloads(ctx context.Context, name string, loads []overload) error {
	if _, err := b.createConfigMap(ctx, name); err != nil {
		return err
	}
	user, err := b.cluster.NewUser(ctx, name+"-bystander", harness.Rule("", "configmaps", "get"))
	if err != nil {
		return err
	}
	bystander, err := measure.NewTarget(b.front.Config(user))
	if err != nil {
		return err
	}
	var failures error
	for _, load := range loads {
		t := &trial{bench: b, bystander: bystander, object: measure.JSON("/api/v1/namespaces/" + name + "/configmaps/" + name)}
		if err := t.run(ctx, load); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", load.what, err))
		}
	}
	return failures
}

func (t *trial) run(ctx context.Context, load overload) error {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	// The kernel's high-water mark cannot be lowered, so each load gets its own process.
	if err := t.restart(ctx, func() error { return nil }); err != nil {
		return err
	}
	t.peak = 0
	outcome, err := load.run(ctx, t)
	if err == nil {
		err = pause(ctx, overloadTime)
	}
	t.stopBystander()
	if err = errors.Join(err, t.notePeak()); err != nil {
		return err
	}
	metrics, err := t.front.Metrics(ctx)
	if err != nil {
		return err
	}
	if revoked := metrics.Sum("breakwater_memory_budget_revoked_total"); revoked > 0 {
		outcome += fmt.Sprintf("; %.0f refused or closed in all", revoked)
	}
	failed := t.v2.Failed + t.get.Failed
	t.report.compare(row{
		what: fmt.Sprintf("%s (%s)", load.what, outcome),
		breakwater: fmt.Sprintf("%s at the peak. Another caller: %d of %d requests failed; the slowest v2 took %s, and the slowest GET %s",
			size(t.peak), failed, len(t.v2.Latencies)+len(t.get.Latencies), duration(t.v2.Percentile(100)), duration(t.get.Percentile(100))),
		verdict: judge("512 MB, and no failure", t.peak < overloadTarget && failed == 0, ""),
	})
	return errors.Join(t.v2.FirstError, t.get.FirstError)
}

// restart stops Breakwater, calls meanwhile, and starts it again with the same cache folder.
func (t *trial) restart(ctx context.Context, meanwhile func() error) error {
	if t.stopBystander != nil {
		t.stopBystander()
	}
	if err := errors.Join(t.notePeak(), t.front.Stop(ctx), meanwhile(), t.front.Launch()); err != nil {
		return err
	}
	if _, err := t.awaitV2(ctx, time.Now()); err != nil {
		return err
	}
	t.startBystander(ctx)
	return nil
}

func (t *trial) notePeak() error {
	usage, err := measure.UsageOf(t.front.PID())
	t.peak = max(t.peak, usage.PeakResident)
	return err
}

// startBystander asks for v2 and an object in turn. Each pair comes on a new connection, which must be accepted too.
func (t *trial) startBystander(ctx context.Context) {
	running, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	t.stopBystander = func() { stop(); <-stopped }
	go func() {
		defer close(stopped)
		for ; running.Err() == nil; _ = pause(running, 200*time.Millisecond) {
			client := t.bystander.NewClient()
			ask := func(request measure.Request) (time.Duration, error) {
				ctx, cancel := context.WithTimeout(ctx, measure.ClientTimeout)
				defer cancel()
				return client.Time(ctx, request)
			}
			t.v2.Add(ask(measure.V2()))
			t.get.Add(ask(t.object))
			client.Close()
		}
	}()
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
