package main

import (
	"context"
	"fmt"
	"time"

	"breakwater.dev/breakwater/test/bench/measure"
)

// settleTime is the quiet after which memory counts as settled. The benchmark forces no collection.
const settleTime = 20 * time.Second

// settledUsage first reads every form of v2, as a mix of agents would.
func (b *bench) settledUsage(ctx context.Context) (measure.Usage, error) {
	client := b.through.NewClient()
	defer client.Close()
	for _, request := range []measure.Request{measure.V2(), measure.V2ForArgoCD(), measure.JSON("/openapi/v2"), measure.JSON("/openapi/v3"), measure.Discovery()} {
		if _, err := client.Time(ctx, request); err != nil {
			return measure.Usage{}, err
		}
	}
	select {
	case <-ctx.Done():
		return measure.Usage{}, ctx.Err()
	case <-time.After(settleTime):
	}
	return measure.UsageOf(b.front.PID())
}

func (b *bench) memory(ctx context.Context) error {
	ours, err := b.settledUsage(ctx)
	if err != nil {
		return err
	}
	defer b.profile(ctx, "settled", time.Second)()
	upstream, err := measure.UsageOf(b.cluster.PID())
	if err != nil {
		return err
	}
	b.report.compare(row{
		what: "Resident memory, settled", direct: size(upstream.Resident), breakwater: size(ours.Resident),
		verdict: judge("250 MB", ours.Resident <= 250e6, ""),
	})
	b.report.compare(row{
		what: "Resident memory, peak", direct: size(upstream.PeakResident), breakwater: size(ours.PeakResident),
		verdict: judge("600 MB", ours.PeakResident <= 600e6, ""),
	})
	return nil
}

// growth adds generated CRDs to one cluster, and starts a new Breakwater at each size.
func (b *bench) growth(ctx context.Context) error {
	crds := generateCRDs(b.sizes[len(b.sizes)-1])
	installed := 0
	var full, lean []time.Duration
	for _, count := range b.sizes {
		progress("Growth: %d CRDs", count)
		if err := b.closeFront(); err != nil {
			return err
		}
		if err := b.install(ctx, crds[installed:count]); err != nil {
			return err
		}
		installed = count
		cold, err := b.startCold(ctx)
		if err != nil {
			return err
		}
		profiled := b.profile(ctx, fmt.Sprint("growth-", count), 10*time.Second)
		change, err := b.changeThroughFront(ctx, measure.V2())
		profiled()
		if err != nil {
			return err
		}
		leanChange, err := b.changeThroughFront(ctx, measure.V2ForArgoCD())
		if err != nil {
			return err
		}
		usage, err := b.settledUsage(ctx)
		if err != nil {
			return err
		}
		cells := []string{
			fmt.Sprint(count), size(cold.v2Bytes), duration(cold.wholeV2), duration(cold.cpu),
			size(usage.Resident), size(usage.PeakResident), duration(change.Median()), duration(leanChange.Median()),
		}
		b.report.growth.add(cells...)
		progress("  %q", cells)
		full, lean = append(full, change.Median()), append(lean, leanChange.Median())
	}
	for i, times := range [][]time.Duration{full, lean} {
		first, last := times[0], times[len(times)-1]
		b.report.compare(row{
			what:       fmt.Sprintf("One new CRD at %d CRDs and at %d%s", installed, b.sizes[0], []string{"", ", for Argo CD"}[i]),
			breakwater: duration(last) + " and " + duration(first), verdict: atMost("at most 2×", ratio(last, first), 2),
		})
	}
	return nil
}
