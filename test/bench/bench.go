package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
)

// A bench is a control plane and the two servers in front of it.
type bench struct {
	options
	report *report
	dir    string

	cluster *harness.Cluster
	// agent is a ServiceAccount under RBAC, as a GitOps agent is.
	agent harness.User
	front *harness.Breakwater
	nginx *nginx

	direct, through measure.Target
	firstStart      start
	changes         int
	paths           sets.Set[string] // One for each served version of each installed CRD.
}

func withBench(ctx context.Context, opts options, results *report, use func(*bench) error) (err error) {
	b := &bench{options: opts, report: results, paths: sets.New[string]()}
	if b.dir, err = os.MkdirTemp("", "breakwater-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	progress("Building Breakwater")
	if _, err := harness.BreakwaterBinary(); err != nil {
		return err
	}
	progress("Starting etcd and kube-apiserver %s", harness.Newest)
	if b.cluster, err = harness.StartCluster(ctx, harness.ClusterOptions{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.nginx.stop(), b.closeFront(), b.cluster.Close()) }()
	if b.agent, err = b.cluster.NewUser(ctx, "agent", harness.Rule("*", "*", "*")); err != nil {
		return err
	}
	if b.direct, err = measure.NewTarget(b.cluster.Config(b.agent)); err != nil {
		return err
	}
	// nginx and Breakwater show the same certificate.
	pair, err := b.cluster.Authority.Server()
	if err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile(b.path("tls.crt"), pair.Cert, 0o600), os.WriteFile(b.path("tls.key"), pair.Key, 0o600)); err != nil {
		return err
	}
	return use(b)
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

// compare runs the scenarios that share a cluster. One that fails does not stop the others.
func (b *bench) compare(ctx context.Context, scenarios []scenario) error {
	crds, origin, err := b.chooseCRDs()
	if err != nil {
		return err
	}
	b.report.preamble += fmt.Sprintf(" %d CRDs, %s.", len(crds), origin)
	if err := b.install(ctx, crds); err != nil {
		return err
	}
	progress("Starting Breakwater")
	if b.firstStart, err = b.startCold(ctx); err != nil {
		return err
	}
	var failures error
	for i, s := range scenarios {
		if err := b.idle(ctx); err != nil {
			return errors.Join(failures, err)
		}
		progress("Scenario %d of %d: %s", i+1, len(scenarios), s.name)
		if err := s.run(b, ctx); err != nil {
			progress("  failed: %v", err)
			b.report.compare(row{what: s.name, verdict: verdict{result: "**the scenario failed**"}})
			failures = errors.Join(failures, fmt.Errorf("%s: %w", s.name, err))
		}
	}
	return failures
}

func (b *bench) chooseCRDs() (crds []*harness.CRD, origin string, err error) {
	if len(b.folders) == 0 {
		return generateCRDs(b.generated), "generated", nil
	}
	var names []string
	for _, folder := range b.folders {
		found, err := harness.ReadCRDs(folder)
		if err != nil {
			return nil, "", err
		}
		crds, names = append(crds, found...), append(names, filepath.Base(folder))
	}
	return crds, "from " + strings.Join(names, " and "), nil
}

func (b *bench) install(ctx context.Context, crds []*harness.CRD) error {
	const batch = 200
	for done := 0; done < len(crds); done += batch {
		progress("Installing CRDs: %d of %d", done, len(crds))
		if err := b.cluster.InstallCRDs(ctx, crds[done:min(done+batch, len(crds))]...); err != nil {
			return err
		}
	}
	if err := b.cluster.WaitServed(ctx, crds...); err != nil {
		return err
	}
	for _, crd := range crds {
		for _, version := range crd.Spec.Versions {
			if version.Served {
				b.paths.Insert(path.Join("/apis", crd.Spec.Group, version.Name, crd.Spec.Names.Plural))
			}
		}
	}
	progress("Waiting for the API server to go idle")
	return b.idle(ctx)
}

func (b *bench) idle(ctx context.Context, others ...int) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	pids := append([]int{b.cluster.PID(), b.cluster.Etcd.PID()}, others...)
	if b.front != nil {
		pids = append(pids, b.front.PID())
	}
	return measure.AwaitIdle(ctx, pids...)
}

func (b *bench) closeFront() error {
	front := b.front
	if front == nil {
		return nil
	}
	b.front = nil
	return front.Close()
}

// profile saves a CPU profile of the next d, and then a heap profile. It returns a function that waits for both.
func (b *bench) profile(ctx context.Context, name string, d time.Duration) (wait func()) {
	done, metricsURL := make(chan struct{}), b.front.MetricsURL
	go func() {
		defer close(done)
		b.saveProfile(ctx, metricsURL, name, "cpu", fmt.Sprintf("profile?seconds=%.0f", max(1, d.Seconds())))
		b.saveProfile(ctx, metricsURL, name, "heap", "heap")
	}()
	return func() { <-done }
}

func (b *bench) saveProfile(ctx context.Context, metricsURL, name, kind, query string) {
	if !b.profiles {
		return
	}
	reply, err := harness.Get(ctx, &rest.Config{Host: metricsURL}, "/debug/pprof/"+query)
	if err == nil {
		err = errors.Join(reply.Expect(http.StatusOK), os.WriteFile(filepath.Join(b.out, name+"-"+kind+".prof"), reply.Body, 0o644))
	}
	if err != nil {
		progress("  no %s profile: %v", name, err)
	}
}

func describeMachine() string {
	text := fmt.Sprintf("%s/%s, %d cores", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 {
			text += " of " + cpus[0].ModelName
		}
		if memory, err := proc.Meminfo(); err == nil && memory.MemTotalBytes != nil {
			text += fmt.Sprintf(", %.0f GB", float64(*memory.MemTotalBytes)/1e9)
		}
		if average, err := proc.LoadAvg(); err == nil {
			text += fmt.Sprintf(", load average %.1f at the start", average.Load1)
		}
	}
	return fmt.Sprintf("%s. %s, kube-apiserver %s.", text, runtime.Version(), harness.Newest)
}

// fetchOnce makes one request on a new connection.
func fetchOnce(ctx context.Context, target measure.Target, request measure.Request) (measure.Reply, error) {
	client := target.NewClient()
	defer client.Close()
	return client.Fetch(ctx, request)
}
