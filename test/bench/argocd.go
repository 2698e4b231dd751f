package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
)

// engineMeasurement is what test/argocd prints under -measure.
type engineMeasurement struct {
	Took   time.Duration `json:"took"`
	Kept   uint64        `json:"kept"`
	GaveUp bool          `json:"gaveUp"`
}

// argoLoad has Argo CD's engine load a schema that each server has ready.
func (b *bench) argoLoad(ctx context.Context) error {
	engine, err := harness.ArgoBinary()
	if err != nil {
		return err
	}
	if _, err := b.fetchDirectV2(ctx); err != nil {
		return err
	}
	if _, err := b.fetchFromAll(ctx, measure.V2ForArgoCD()); err != nil {
		return err
	}
	if err := b.idle(ctx); err != nil {
		return err
	}
	cached := b.cluster.Config(b.agent)
	cached.Host = "https://" + b.nginx.port.Address()
	configs := []*rest.Config{b.cluster.Config(b.agent), cached, b.front.Config(b.agent)}
	var took sides[measure.Series]
	var kept sides[uint64]
	for range b.rounds {
		for i, config := range configs {
			output, err := harness.RunClient(ctx, config, engine, "-measure=load")
			if err != nil {
				return err
			}
			var m engineMeasurement
			if err := json.Unmarshal([]byte(output.Stdout), &m); err != nil {
				return err
			}
			took.each()[i].Add(m.Took, nil)
			*kept.each()[i] = m.Kept
		}
	}
	direct, cache, ours := took.direct.Median(), took.nginx.Median(), took.breakwater.Median()
	b.report.compareBars("Argo CD's schema load", "shorter", atLeast("4× faster than direct", ratio(direct, ours), 4),
		bar{directName, direct.Seconds(), duration(direct)}, bar{nginxName, cache.Seconds(), duration(cache)}, bar{breakwaterName, ours.Seconds(), duration(ours)})
	b.report.compareBars("Memory that Argo CD keeps for it", "shorter", atLeast("4× less than direct", ratio(kept.direct, kept.breakwater), 4),
		bar{directName, float64(kept.direct), size(kept.direct)}, bar{nginxName, float64(kept.nginx), size(kept.nginx)},
		bar{breakwaterName, float64(kept.breakwater), size(kept.breakwater)})
	return nil
}

// newKindPatience is for direct access. The engine reloads only on a CRD event, so if the
// API server's v2 was still behind at the last event, the kind does not come at all.
const newKindPatience = 40 * time.Second

func (b *bench) argoNewKind(ctx context.Context) error {
	if _, err := b.fetchDirectV2(ctx); err != nil {
		return err
	}
	direct, missed, err := b.timeNewKinds(ctx, b.cluster.Config(b.agent), b.rounds)
	if err != nil {
		return err
	}
	ours, missedByUs, err := b.timeNewKinds(ctx, b.front.Config(b.agent), 5)
	if err != nil {
		return err
	}
	if missedByUs > 0 {
		return fmt.Errorf("through the front, the engine never got %d kinds", missedByUs)
	}
	directCell := duration(direct.Median())
	if direct.Median() >= newKindPatience {
		directCell = "over " + directCell
	}
	if missed > 0 {
		directCell += fmt.Sprintf(" (%d of %d did not come)", missed, b.rounds)
	}
	b.report.compare(row{
		what: "From a new CRD to Argo CD holding its kind", direct: directCell, breakwater: duration(ours.Median()),
		verdict: atLeast("20× sooner than direct", ratio(direct.Median(), ours.Median()), 20),
	})
	return nil
}

// timeNewKinds feeds CRDs to one running engine, each when all is quiet.
func (b *bench) timeNewKinds(ctx context.Context, config *rest.Config, count int) (series measure.Series, missed int, err error) {
	binary, err := harness.ArgoBinary()
	if err != nil {
		return series, 0, err
	}
	if err := harness.WriteKubeconfig(b.path("engine.kubeconfig"), config); err != nil {
		return series, 0, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var log strings.Builder
	engine := harness.Command(ctx, binary, "-measure=new-kinds", "-timeout="+newKindPatience.String())
	engine.Env, engine.Stderr = append(os.Environ(), "KUBECONFIG="+b.path("engine.kubeconfig")), &log
	input, inputErr := engine.StdinPipe()
	output, outputErr := engine.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, engine.Start()); err != nil {
		return series, 0, err
	}
	defer func() {
		if err = errors.Join(err, input.Close(), engine.Wait()); err != nil {
			err = fmt.Errorf("%w\n%s", err, &log)
		}
	}()

	results := json.NewDecoder(output)
	var m engineMeasurement
	if err := results.Decode(&m); err != nil {
		return series, 0, err
	}
	for range count {
		if err := b.idle(ctx, engine.Process.Pid); err != nil {
			return series, 0, err
		}
		b.changes++
		if err := json.NewEncoder(input).Encode(newCRD(b.changes)); err != nil {
			return series, 0, err
		}
		if err := results.Decode(&m); err != nil {
			return series, 0, err
		}
		if series.Add(m.Took, nil); m.GaveUp {
			missed++
		}
	}
	return series, missed, nil
}

func (b *bench) warmV2ForArgoCD(ctx context.Context) error {
	s, err := b.throughput(ctx, "argocd-warm", measure.V2ForArgoCD())
	if err == nil {
		b.reportRates("Warm v2 for Argo CD, 8 clients", s, atLeast("3× nginx", s.breakwater.PerSecond()/s.nginx.PerSecond(), 3))
	}
	return err
}
