// Command demo breaks a control plane as Kyverno's reports-server does, then runs real clients
// against it, first directly and then through Breakwater.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

func main() {
	keep := flag.Bool("keep", false, "leave the cluster and the front up until interrupted, and print their kubeconfigs")
	flag.Parse()
	klog.SetLogger(klog.Logger{}) // the backend's own log would drown the story
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *keep)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "\nThe demo failed:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, keep bool) (err error) {
	started := time.Now()
	step := func(title string) { fmt.Printf("\n[%3.0fs] %s\n", time.Since(started).Seconds(), title) }

	step("Getting the clients. The first build of Argo CD's engine takes a few minutes.")
	if err := installClients(ctx); err != nil {
		return err
	}

	step("Starting etcd and kube-apiserver " + string(harness.Newest) + " on loopback.")
	cluster, err := harness.StartCluster(ctx, harness.ClusterOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()

	step("Breaking it: a CRD and an aggregated API both claim reports.example.com/v1.")
	reports, err := backend.Start(cluster, backend.Options{Group: "reports.example.com"})
	if err != nil {
		return err
	}
	defer reports.Close()
	if err := shadow(ctx, cluster, reports); err != nil {
		return err
	}

	step("Running the clients directly.")
	if err := runClients(ctx, cluster.Config(cluster.Admin), false); err != nil {
		return err
	}

	step("Starting Breakwater in the middle of the outage, with an empty cache.")
	front, err := harness.StartBreakwater(ctx, cluster, harness.BreakwaterOptions{Cold: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, front.Close()) }()

	step("Running the same clients through Breakwater.")
	if err := runClients(ctx, front.Config(cluster.Admin), true); err != nil {
		return err
	}

	if !keep {
		step(`Done. "make demo KEEP=1" leaves it all up for you to try.`)
		return nil
	}
	step("Leaving it all up. Press Ctrl-C to end it.")
	return hold(ctx, cluster, front)
}

func shadow(ctx context.Context, cluster *harness.Cluster, reports *backend.Backend) error {
	if err := reports.Register(ctx); err != nil {
		return err
	}
	widgets := crdgen.Simple("demo.example.com", "Widget")
	if err := cluster.InstallCRDs(ctx, reports.CRD(), widgets); err != nil {
		return err
	}
	return reports.WaitOutage(ctx)
}

func hold(ctx context.Context, cluster *harness.Cluster, front *harness.Breakwater) error {
	dir, err := os.MkdirTemp("", "breakwater-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	direct, through := filepath.Join(dir, "direct.kubeconfig"), filepath.Join(dir, "breakwater.kubeconfig")
	kubectl, err := harness.ProgramKubectl.Path(ctx)
	err = errors.Join(err, harness.WriteKubeconfig(direct, cluster.Config(cluster.Admin)), harness.WriteKubeconfig(through, front.Config(cluster.Admin)))
	if err != nil {
		return err
	}
	fmt.Printf(`
  Directly:            export KUBECONFIG=%s
  Through Breakwater:  export KUBECONFIG=%s
  Try:                 %s explain --output=plaintext-openapiv2 widgets
  Metrics:             %s/metrics
  Breakwater's log:    %s
`, direct, through, kubectl, front.MetricsURL, front.LogPath)
	<-ctx.Done()
	return nil
}
