// Package bed runs Argo CD's application controller against real control planes, directly or through Breakwater.
//
// Given -argocd, it runs that program's controller and repo server, with Redis. Otherwise the small controller in
// test/argocd stands in, which is built on Argo CD's engine.
//
//	b := bed.New(t)
//	argo := b.NewArgoCD(t, "argocd")
//	prod := argo.NewCluster("prod", b.Hub) // or argo.Own, or any other control plane
//	front := argo.NewFront(bed.FrontOptions{Fleet: true})
//	argo.Route(prod, front) // or front.Connect(...), which runs "breakwater connect argocd"
//	argo.Start()
//
//	argo.Commit(map[string]string{"shop": manifests})
//	argo.Create(bed.App{Name: "shop", Cluster: prod, Namespace: "default"})
//	argo.Await("shop", bed.Application.Synced)
//
// Argo CD has its default settings, except that it verifies no signatures, and that it finds its own cluster in a
// kubeconfig and not in a pod's files.
package bed

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"breakwater.dev/breakwater/test/harness"
)

var program = flag.String("argocd", "", "the argocd program to test with, in place of Argo CD's engine")

const (
	// isolated is set for the copy of the test that runs in the network namespace.
	isolated = "BREAKWATER_ARGOCD_ISOLATED"
	// subnet is reserved for documentation. In the network namespace, all its addresses are on the loopback device.
	subnet = "192.0.2."
)

// Real reports whether Argo CD itself runs, and not only its engine.
func Real() bool { return *program != "" }

// Main runs the tests. Argo CD's controller serves metrics on every address, and that cannot be changed. So with a real
// one they run in a network namespace that has no route out.
func Main(m *testing.M) {
	flag.Parse()
	if Real() && os.Getenv(isolated) == "" {
		fmt.Fprintln(os.Stderr, isolate(context.Background()))
		os.Exit(1)
	}
	m.Run()
}

// isolate installs the programs while there is a network, and then replaces this process. It returns only if it fails.
func isolate(ctx context.Context) error {
	if _, err := argoProgram(); err != nil {
		return err
	}
	for _, needed := range []harness.Program{harness.ProgramEtcd, harness.ProgramAPIServer, harness.ProgramKubectl, harness.ProgramHelm, harness.ProgramRedis} {
		if _, err := needed.Path(ctx); err != nil {
			return err
		}
	}
	breakwater, buildErr := harness.BreakwaterBinary()
	unshare, unshareErr := exec.LookPath("unshare")
	ip, ipErr := exec.LookPath("ip")
	self, selfErr := os.Executable()
	if err := errors.Join(buildErr, unshareErr, ipErr, selfErr); err != nil {
		return err
	}

	args := []string{unshare, "--net"}
	if os.Geteuid() != 0 {
		args = append(args, "--map-root-user")
	}
	args = append(args, "sh", "-ec", `"$0" link set lo up; "$0" address add `+subnet+`1/24 dev lo; exec "$@"`, ip, self)
	// Argo CD takes its settings from the environment.
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		return strings.HasPrefix(name, "ARGOCD_") || strings.HasPrefix(name, "REDIS") || strings.HasSuffix(name, "_PROXY") || name == "BREAKWATER_BINARY"
	})
	return syscall.Exec(unshare, append(args, os.Args[1:]...), append(env, isolated+"=1", "BREAKWATER_BINARY="+breakwater))
}

func argoProgram() (string, error) {
	path, err := exec.LookPath(*program)
	if err != nil {
		return "", fmt.Errorf("%w: get argocd for Linux from https://github.com/argoproj/argo-cd/releases, "+
			"then put it on PATH or set ARGOCD to its path", err)
	}
	return filepath.Abs(path)
}
