package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"

	"breakwater.dev/breakwater/test/harness"
)

// isolated is set for the copy of this program that runs in the network namespace.
const isolated = "BREAKWATER_NODE_ISOLATED"

// runOnOwnNode installs what it needs while it has a network. It then runs this program again in a
// network namespace that has no route out, and that ends with it.
func runOnOwnNode(ctx context.Context, o options) error {
	if os.Geteuid() != 0 || runtime.GOARCH != "amd64" {
		return errors.New("booting a node needs root on amd64: use that, or name a disposable cluster with -context")
	}
	parts, err := installParts(ctx, o.mirror)
	if err != nil {
		return err
	}
	if os.Getenv(isolated) == "" {
		return runIsolated(ctx)
	}
	if err := makeNetwork(ctx); err != nil {
		return err
	}
	node := &node{parts: parts}
	defer node.close()
	if err := timed("boot a node", func() error { return node.boot(ctx, o.images) }); err != nil {
		return err
	}
	if o.hold {
		fmt.Printf("Until this is interrupted, use the node from this shell:\n  nsenter --net --target %d env KUBECONFIG=%s bash\n", os.Getpid(), node.path("admin.kubeconfig"))
		<-ctx.Done()
		return nil
	}
	s, err := newSuite(ctx, node.cluster.Config(node.cluster.Admin), o)
	if err != nil {
		return err
	}
	return s.run(ctx)
}

func runIsolated(ctx context.Context) error {
	command := harness.Command(ctx, "/proc/self/exe", os.Args[1:]...)
	command.Env = append(os.Environ(), isolated+"=1")
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	command.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET
	// The copy cleans up after a SIGTERM. ErrProcessDone lets its own exit status stand.
	command.Cancel = func() error { return cmp.Or(command.Process.Signal(syscall.SIGTERM), os.ErrProcessDone) }
	runtime.LockOSThread() // as in harness.Run
	defer runtime.UnlockOSThread()
	return command.Run()
}

// makeNetwork adds the tap, behind which the node, its pods and the Services are.
func makeNetwork(ctx context.Context) error {
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, link := range links {
		if link.Flags&net.FlagUp != 0 {
			return fmt.Errorf("%s is up, so this is not a new network namespace: unset %s", link.Name, isolated)
		}
	}
	command := harness.Command(ctx, "ip", "-batch", "-")
	command.Stdin = strings.NewReader(strings.Join([]string{
		"link set lo up",
		"tuntap add " + tap + " mode tap",
		"address add " + hostAddress + "/24 dev " + tap,
		"link set " + tap + " up",
		"route add " + podRange + " via " + nodeAddress,
		"route add " + serviceRange + " via " + nodeAddress,
	}, "\n") + "\n")
	_, err = harness.Run(command)
	return err
}
