package main

import (
	"context"
	"slices"
	"time"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
)

// laterExec times one kubectl command alone, and under "breakwater exec" with the snapshot of an earlier run.
func (b *bench) laterExec(ctx context.Context) error {
	kubectl, err := harness.ProgramKubectl.Path(ctx)
	if err != nil {
		return err
	}
	// Each wrapper is what goes before kubectl's arguments.
	wrappers := [][]string{{kubectl}, {b.front.Path, "exec", "--cache-dir=" + b.path("exec"), "--", kubectl}}
	run := func(wrapper []string, args ...string) error {
		_, err := harness.RunClient(ctx, b.cluster.Config(b.agent), wrapper[0], slices.Concat(wrapper[1:], args)...)
		return err
	}
	// The first run asks for the schema, so that it leaves a whole snapshot.
	if err := run(wrappers[1], "get", "--raw", "/openapi/v2"); err != nil {
		return err
	}
	if err := b.idle(ctx); err != nil {
		return err
	}
	series := make([]measure.Series, len(wrappers))
	for range 5 {
		for i, wrapper := range wrappers {
			started := time.Now()
			if err := run(wrapper, "get", "namespace", "default"); err != nil {
				return err
			}
			series[i].Add(time.Since(started), nil)
		}
	}
	alone := series[0].Median()
	b.report.compare(row{what: "A later `exec` of `kubectl get`", direct: duration(alone), breakwater: duration(series[1].Median()-alone) + " more"})
	return nil
}
