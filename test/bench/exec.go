package main

import (
	"context"
	"fmt"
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
	wrappers := [][]string{{kubectl}}
	for i, program := range []string{b.front.Path, b.baseline} {
		if program != "" {
			wrappers = append(wrappers, []string{program, "exec", "--cache-dir=" + b.path(fmt.Sprint("exec", i)), "--", kubectl})
		}
	}
	run := func(wrapper []string, args ...string) error {
		_, err := harness.RunClient(ctx, b.cluster.Config(b.agent), wrapper[0], slices.Concat(wrapper[1:], args)...)
		return err
	}
	// The first run asks for the schema, so that it leaves a whole snapshot.
	for _, wrapper := range wrappers[1:] {
		if err := run(wrapper, "get", "--raw", "/openapi/v2"); err != nil {
			return err
		}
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
	added := series[1].Median() - alone
	result := row{what: "A later `exec` of `kubectl get`", direct: duration(alone), breakwater: duration(added) + " more"}
	if b.baseline != "" {
		before := series[2].Median() - alone
		result.verdict = atMost("a third of the baseline's "+duration(before), ratio(added, before), 1.0/3)
	}
	b.report.compare(result)
	return nil
}
