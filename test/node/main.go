// Node installs the real image and chart on a cluster with a kubelet, and follows the manual there.
// "make test-node" builds the images and runs it; docs/node-test.md describes it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"breakwater.dev/breakwater/test/harness"
)

type options struct {
	// released is a checkout of the last release. Like the working directory, it has a chart and a built binary.
	released    string
	upgradeOnly bool
	images      []string
	// These three name a cluster that exists.
	kubeconfig, context, load string
	// These are for a node of the test's own.
	mirror string
	hold   bool
}

func main() {
	var o options
	flag.StringVar(&o.released, "released", "", "a built checkout of the release to upgrade from")
	flag.BoolVar(&o.upgradeOnly, "upgrade-only", false, "run only the steps that upgrade from that release and roll back")
	flag.StringVar(&o.context, "context", "", "a disposable cluster to use, in place of booting a node")
	flag.StringVar(&o.kubeconfig, "kubeconfig", "", "the file that holds -context, if not kubectl's own")
	flag.StringVar(&o.load, "load", "", "with -context, a command that gives the nodes the image archive named after it")
	flag.StringVar(&o.mirror, "mirror", "", "the Debian mirror for the node's disk, if not the one that apt uses")
	flag.BoolVar(&o.hold, "hold", false, "boot a node, run no step, and leave it up until interrupted")
	flag.Parse()
	o.images = flag.Args()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	switch {
	case o.released == "":
		return errors.New(`-released is missing: use "make test-node"`)
	case o.context == "" && (o.kubeconfig != "" || o.load != ""):
		return errors.New("-kubeconfig and -load need -context: the test never uses the current context")
	case o.context != "" && (o.hold || o.mirror != ""):
		return errors.New("-hold and -mirror are for the test's own node, and do not go with -context")
	case o.context != "":
		return runOnNamedCluster(ctx, o)
	}
	return runOnOwnNode(ctx, o)
}

func runOnNamedCluster(ctx context.Context, o options) error {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.kubeconfig
	all, err := rules.Load()
	if err != nil {
		return err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*all, o.context, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err == nil {
		err = rest.LoadTLSFiles(config)
	}
	if err != nil {
		return fmt.Errorf("reading the context %q: %w", o.context, err)
	}
	s, err := newSuite(ctx, config, o)
	if err != nil {
		return err
	}
	if load := strings.Fields(o.load); len(load) > 0 {
		for _, image := range o.images {
			if _, err := harness.Run(harness.Command(ctx, load[0], append(load[1:], image)...)); err != nil {
				return fmt.Errorf("loading %s: %w", image, err)
			}
		}
	}
	return s.run(ctx)
}
