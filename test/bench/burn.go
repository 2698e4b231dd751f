package main

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
	"breakwater.dev/breakwater/test/load"
)

// burn runs a job once for each path. Side by side, the direct readers would take the cores
// from the others.
func burn(job load.Job) func(*bench, context.Context) error {
	return func(b *bench, ctx context.Context) error {
		profiled := b.profile(ctx, string(job), 10*time.Second)
		ours, err := b.burnThrough(ctx, job, breakwaterName, b.front.Config(b.agent))
		profiled()
		if err != nil {
			return err
		}
		if _, err := b.fetchDirectV2(ctx); err != nil {
			return err
		}
		direct, err := b.burnThrough(ctx, job, directName, b.cluster.Config(b.agent))
		if err != nil {
			return err
		}
		failed := ours.V2.Failed + ours.Discovery.Failed + len(ours.JobErrors)
		if job == load.Churn {
			share := ratio(ours.V2.Percentile(99), direct.V2.Median())
			b.report.compare(row{
				what:       "v2 under churn, 8 clients",
				direct:     fmt.Sprintf("p50 %s, %d of %d failed", duration(direct.V2.Median()), direct.V2.Failed, len(direct.V2.Latencies)),
				breakwater: fmt.Sprintf("p99 %s, %d of %d failed", duration(ours.V2.Percentile(99)), ours.V2.Failed, len(ours.V2.Latencies)),
				verdict:    judge("none failed; p99 under 0.1× direct's p50", failed == 0 && share < 0.1, number(share)+"×"),
			})
		}
		if failed > 0 {
			return fmt.Errorf("%d requests through Breakwater failed", failed)
		}
		return nil
	}
}

func (b *bench) burnThrough(ctx context.Context, job load.Job, name string, config *rest.Config) (load.Outcome, error) {
	target, err := measure.NewTarget(config)
	if err != nil {
		return load.Outcome{}, err
	}
	if err := harness.WriteKubeconfig(b.path("kubeconfig"), config); err != nil {
		return load.Outcome{}, err
	}
	if err := b.idle(ctx); err != nil {
		return load.Outcome{}, err
	}
	progress("  kube-burner runs %s: %s", job, name)
	outcome, err := b.burner.Run(ctx, job, b.path("kubeconfig"), target)
	if err != nil {
		return outcome, err
	}
	cells := []string{string(job), name, duration(outcome.Took), fmt.Sprint(len(outcome.JobErrors))}
	for _, series := range []measure.Series{outcome.V2, outcome.Discovery} {
		cells = append(cells, fmt.Sprint(len(series.Latencies)), fmt.Sprint(series.Failed), duration(series.Median()), duration(series.Percentile(99)))
		if series.FirstError != nil {
			progress("  first failed read: %v", series.FirstError)
		}
	}
	if len(outcome.JobErrors) > 0 {
		progress("  kube-burner's first error: %q", outcome.JobErrors[0])
	}
	b.report.load.add(cells...)
	return outcome, b.deleteCRDs(ctx, metav1.ListOptions{LabelSelector: job.CRDSelector()})
}

// deleteCRDs puts the cluster back, so that each run meets the same one.
func (b *bench) deleteCRDs(ctx context.Context, selected metav1.ListOptions) error {
	crds := b.cluster.Extensions.ApiextensionsV1().CustomResourceDefinitions()
	// Without a version, each list would decode every CRD from etcd.
	selected.ResourceVersion = "0"
	if err := crds.DeleteCollection(ctx, metav1.DeleteOptions{}, selected); err != nil {
		return err
	}
	return harness.Until(ctx, func(ctx context.Context) error {
		left, err := crds.List(ctx, selected)
		if err == nil && len(left.Items) > 0 {
			return fmt.Errorf("%d CRDs are still being deleted", len(left.Items))
		}
		return err
	})
}
