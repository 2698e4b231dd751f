package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
)

// A start is timed from the launch of the process.
type start struct {
	wholeV2 time.Duration // Until /readyz, and then the last byte of a v2 that holds every CRD.
	cpu     time.Duration
	v2Bytes int
}

// startCold replaces the front with one whose cache folder is empty.
func (b *bench) startCold(ctx context.Context) (start, error) {
	if err := b.closeFront(); err != nil {
		return start{}, err
	}
	account, err := b.cluster.BreakwaterAccount(ctx)
	if err != nil {
		return start{}, err
	}
	options := harness.BreakwaterOptions{
		Upstream: b.cluster.Config(account),
		Flags:    []string{"--profiling", "--tls-cert-file=" + b.path("tls.crt"), "--tls-private-key-file=" + b.path("tls.key")},
		CA:       b.cluster.Authority.PEM,
		Live:     true,
	}
	launched := time.Now()
	if b.front, err = harness.StartBreakwater(ctx, b.cluster, options); err != nil {
		return start{}, err
	}
	if b.through, err = measure.NewTarget(b.front.Config(b.agent)); err != nil {
		return start{}, err
	}
	if b.firstStart == (start{}) {
		defer b.profile(ctx, "cold", 10*time.Second)()
	}
	return b.awaitV2(ctx, launched)
}

func (b *bench) awaitV2(ctx context.Context, launched time.Time) (start, error) {
	metricsPort := &rest.Config{Host: b.front.MetricsURL}
	err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, harness.Patience, true, func(ctx context.Context) (bool, error) {
		if !b.front.Running() {
			return false, fmt.Errorf("it exited:\n%s", b.front.Log())
		}
		reply, _ := harness.Get(ctx, metricsPort, "/readyz") // Refused until it listens.
		return reply.Status == http.StatusOK, nil
	})
	if err != nil {
		return start{}, fmt.Errorf("waiting for Breakwater to be ready: %w", err)
	}
	ready := time.Since(launched)
	reply, err := fetchOnce(ctx, b.through, measure.V2())
	if err != nil {
		return start{}, err
	}
	usage, err := measure.UsageOf(b.front.PID())
	if err != nil {
		return start{}, err
	}
	return start{ready + reply.Took, usage.CPU, len(reply.Body)}, b.requireWhole(reply.Body)
}

// requireWhole keeps a server from looking fast by leaving CRDs out.
func (b *bench) requireWhole(v2 []byte) error {
	var document openapiv2.Document
	if err := proto.Unmarshal(v2, &document); err != nil {
		return fmt.Errorf("decoding v2: %w", err)
	}
	paths := sets.New[string]()
	for _, path := range document.GetPaths().GetPath() {
		paths.Insert(path.Name)
	}
	if missing := b.paths.Difference(paths); missing.Len() > 0 {
		return fmt.Errorf("v2 lacks %d of %d CRD versions, such as %s", missing.Len(), b.paths.Len(), sets.List(missing)[0])
	}
	return nil
}

func (b *bench) coldStart(ctx context.Context) error {
	direct, err := b.fetchDirectV2(ctx)
	if err != nil {
		return err
	}
	ours := b.firstStart.wholeV2
	b.report.compare(row{
		what: "First v2 (Breakwater: from its launch)", direct: duration(direct.Took), breakwater: duration(ours),
		verdict: atLeast("faster than direct", ratio(direct.Took, ours), 1),
	})
	return nil
}

func (b *bench) warmRestart(ctx context.Context) error {
	// The run's first start also made upstream build its v3 documents, which would flatter the ratio.
	cold, err := b.startCold(ctx)
	if err != nil {
		return err
	}
	var warm measure.Series
	for range b.rounds {
		if err := b.idle(ctx); err != nil {
			return err
		}
		if err := b.front.Stop(ctx); err != nil {
			return err
		}
		launched := time.Now()
		if err := b.front.Launch(); err != nil {
			return err
		}
		restart, err := b.awaitV2(ctx, launched)
		if err != nil {
			return err
		}
		warm.Add(restart.wholeV2, nil)
	}
	b.report.compare(row{
		what:       "A restart to a whole v2, with and without the snapshot",
		breakwater: duration(warm.Median()) + " and " + duration(cold.wholeV2),
		verdict:    atLeast("5× sooner", ratio(cold.wholeV2, warm.Median()), 5),
	})
	return nil
}
