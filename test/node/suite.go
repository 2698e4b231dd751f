package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/harness"
)

// patience bounds every wait. An emulated node on a busy machine needs minutes for a rollout.
const patience = 15 * time.Minute

// The names are the manual's.
const (
	release        = "breakwater"
	frontNamespace = "breakwater"
	argoNamespace  = "argocd"
)

// In a command line, these words stand for the binary of this checkout and that of the last release.
const (
	currentBinary  = "breakwater"
	releasedBinary = "released-breakwater"
)

type suite struct {
	options
	config   *rest.Config
	client   kubernetes.Interface
	programs map[string]string
}

// newSuite refuses a cluster in which the test would delete something that it did not make.
func newSuite(ctx context.Context, config *rest.Config, o options) (*suite, error) {
	client, clientErr := kubernetes.NewForConfig(config)
	kubectl, kubectlErr := harness.ProgramKubectl.Path(ctx)
	helm, helmErr := harness.ProgramHelm.Path(ctx)
	current, currentErr := filepath.Abs("bin/breakwater")
	released, releasedErr := filepath.Abs(filepath.Join(o.released, "bin/breakwater"))
	if err := errors.Join(clientErr, kubectlErr, helmErr, currentErr, releasedErr); err != nil {
		return nil, err
	}
	s := &suite{options: o, config: config, client: client, programs: map[string]string{"kubectl": kubectl, "helm": helm, currentBinary: current, releasedBinary: released}}
	for _, name := range []string{frontNamespace, argoNamespace} {
		_, err := client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			return nil, fmt.Errorf("the cluster already has the namespace %q: the test needs a cluster with no Breakwater and no Argo CD", name)
		}
		if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	if err := s.noClusterObjects(ctx); err != nil {
		return nil, fmt.Errorf("the test needs a cluster with no Breakwater: %w", err)
	}
	return s, nil
}

// run stops at the first failure, since each step starts from what the last one left.
func (s *suite) run(ctx context.Context) error {
	start := time.Now()
	for _, step := range s.steps() {
		if err := timed(step.name, func() error { return step.run(ctx) }); err != nil {
			s.describe(ctx)
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	fmt.Printf("PASS in %s\n", time.Since(start).Round(time.Second))
	return nil
}

func timed(name string, action func() error) error {
	fmt.Println("==", name)
	start := time.Now()
	if err := action(); err != nil {
		return err
	}
	fmt.Printf("   ok in %s\n", time.Since(start).Round(time.Second))
	return nil
}

// describe prints what a person would look at first after a failure.
func (s *suite) describe(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for _, line := range []string{
		"kubectl get pods -A -o wide",
		"kubectl get events -A --field-selector type=Warning",
		"kubectl -n breakwater logs --prefix --tail=40 -l " + frontSelector,
		"kubectl -n argocd logs --tail=40 " + controllerPod,
	} {
		output, _ := s.command(ctx, line) // Its error is on its standard error.
		fmt.Print(output.Stdout, output.Stderr)
	}
}

// command prints and runs a line as a user would type it. No argument may hold a space.
func (s *suite) command(ctx context.Context, line string) (harness.Output, error) {
	fmt.Println("   $", line)
	return s.quietly(ctx, line)
}

func (s *suite) quietly(ctx context.Context, line string) (harness.Output, error) {
	ctx, cancel := context.WithTimeout(ctx, patience+time.Minute)
	defer cancel()
	words := strings.Fields(line)
	output, err := harness.RunClient(ctx, s.config, s.programs[words[0]], words[1:]...)
	if err != nil {
		return output, fmt.Errorf("%w\n%s", err, output.Stdout)
	}
	return output, nil
}

// commands runs lines until one fails.
func (s *suite) commands(ctx context.Context, lines ...string) error {
	for _, line := range lines {
		if _, err := s.command(ctx, line); err != nil {
			return err
		}
	}
	return nil
}

// patiently gives a command as long as the test's own waits have.
func patiently(line string) string { return line + " --timeout=" + patience.String() }

func until(ctx context.Context, what string, check func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, time.Second, patience, true, func(ctx context.Context) (bool, error) {
		err := check(ctx)
		// The try that the deadline cut short says less than the one before it.
		if ctx.Err() == nil {
			last = err
		}
		return err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for %s: %w", what, errors.Join(err, context.Cause(ctx), last))
	}
	return nil
}
