package main

import (
	"context"
	"fmt"
	"time"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
)

// sides holds one value for each way to reach the cluster.
type sides[T any] struct{ direct, nginx, breakwater T }

func (s *sides[T]) each() []*T { return []*T{&s.direct, &s.nginx, &s.breakwater} }

func (b *bench) targets(ctx context.Context) ([]measure.Target, error) {
	cache, err := b.cache(ctx)
	return []measure.Target{b.direct, cache, b.through}, err
}

func (b *bench) fetchFromAll(ctx context.Context, request measure.Request) (replies sides[measure.Reply], err error) {
	targets, err := b.targets(ctx)
	if err != nil {
		return replies, err
	}
	for i, reply := range replies.each() {
		if *reply, err = fetchOnce(ctx, targets[i], request); err != nil {
			return replies, err
		}
	}
	return replies, nil
}

func (b *bench) compressedSize(ctx context.Context) error {
	v2, err := b.fetchFromAll(ctx, measure.V2())
	if err != nil {
		return err
	}
	b.report.compare(row{
		"Compressed v2", size(v2.direct.WireBytes), size(v2.nginx.WireBytes), size(v2.breakwater.WireBytes),
		atMost("at most 1.1× direct", ratio(v2.breakwater.WireBytes, v2.direct.WireBytes), 1.1),
	})
	lean, err := fetchOnce(ctx, b.through, measure.V2ForArgoCD())
	if err != nil {
		return err
	}
	b.report.compare(row{what: "The lean v2, compressed and not", breakwater: size(lean.WireBytes) + " and " + size(len(lean.Body))})
	b.report.compare(row{
		what: "Uncompressed v2", direct: size(len(v2.direct.Body)), nginx: size(len(v2.nginx.Body)), breakwater: size(len(v2.breakwater.Body)),
	})
	return nil
}

// throughput has eight clients read from each server. The servers take turns, so that a drift in
// the machine's speed falls on all of them.
func (b *bench) throughput(ctx context.Context, name string, request measure.Request) (series sides[measure.Series], err error) {
	if _, err := b.fetchFromAll(ctx, request); err != nil {
		return series, err
	}
	targets, err := b.targets(ctx)
	if err != nil {
		return series, err
	}
	for range b.rounds {
		for i, side := range series.each() {
			if err := b.idle(ctx); err != nil {
				return series, err
			}
			profiled := func() {}
			if side == &series.breakwater {
				profiled = b.profile(ctx, name, b.window)
			}
			side.Merge(measure.Readers{Target: targets[i], Request: request, Clients: 8}.For(ctx, b.window))
			profiled()
			if side.Failed > 0 {
				return series, fmt.Errorf("%d requests failed, first: %w", side.Failed, side.FirstError)
			}
		}
	}
	return series, nil
}

func (b *bench) reportRates(what string, s sides[measure.Series], v verdict) {
	rate := func(name string, series measure.Series) bar {
		return bar{name, series.PerSecond(), number(series.PerSecond()) + "/s"}
	}
	b.report.compareBars(what, "longer", v, rate(directName, s.direct), rate(nginxName, s.nginx), rate(breakwaterName, s.breakwater))
}

func (b *bench) warmV2(ctx context.Context) error {
	s, err := b.throughput(ctx, "warm", measure.V2())
	if err == nil {
		b.reportRates("Warm v2, 8 clients", s, atLeast("at least nginx", s.breakwater.PerSecond()/s.nginx.PerSecond(), 1))
	}
	return err
}

func (b *bench) aggregatedDiscovery(ctx context.Context) error {
	s, err := b.throughput(ctx, "apis", measure.Discovery())
	if err == nil {
		b.reportRates("Aggregated /apis, 8 clients", s, atLeast("10× direct", s.breakwater.PerSecond()/s.direct.PerSecond(), 10))
	}
	return err
}

func (b *bench) doctor(ctx context.Context) error {
	if _, err := b.fetchDirectV2(ctx); err != nil {
		return err
	}
	if err := b.idle(ctx); err != nil {
		return err
	}
	// The first run makes the API server set up each kind's storage, as any first list does.
	for _, run := range []struct {
		name   string
		target time.Duration
	}{{"first", 20 * time.Second}, {"second", 10 * time.Second}} {
		started := time.Now()
		output, err := harness.RunClient(ctx, b.cluster.Config(b.agent), b.front.Path, "doctor")
		took := time.Since(started)
		// Status 1 is a verdict on the cluster, not a failure of doctor's.
		if err != nil && (output.ExitCode != 1 || output.Stdout == "") {
			return err
		}
		b.report.compare(row{
			what: "`breakwater doctor`, " + run.name + " run", breakwater: fmt.Sprintf("%s, exit status %d", duration(took), output.ExitCode),
			verdict: judge("under "+run.target.String(), took < run.target, ""),
		})
	}
	return nil
}
