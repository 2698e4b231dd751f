package exec

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"breakwater.dev/breakwater/internal/kubeconfig"
	"breakwater.dev/breakwater/internal/printable"
	"breakwater.dev/breakwater/internal/upstream"
)

// Config describes one run of "breakwater exec".
type Config struct {
	upstream.Options
	Kubeconfig, Context string
	Command             *exec.Cmd
	// Patience bounds a wait for the schema.
	Patience time.Duration
	Progress io.Writer
}

// Run runs a command through Breakwater, and returns the status to exit with.
func Run(ctx context.Context, config Config) (status int, err error) {
	program := strings.TrimSuffix(filepath.Base(config.Command.Path), ".exe")
	if err := errors.Join(config.Complete(), config.followCommand(program)); err != nil {
		return StatusNoFront, err
	}
	signals := make(chan os.Signal, 8)
	notify(signals)

	// Breakwater outlives every signal: a command that is told to stop may need it to roll back.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	gate, tasks := newGate(), &sync.WaitGroup{}
	newFront := func(load func(path, context string) (kubeconfig.User, error)) *privateFront {
		return &privateFront{Config: config, load: load, gate: gate, tasks: tasks, mayReadV2: mayReadV2(program, config.Command.Args)}
	}
	// Each client must reach the cluster that it would have reached alone, and a script may run both.
	fronts := []*privateFront{newFront(kubeconfig.ForUser)}
	switch {
	case !kubeconfig.HelmDiffers() || program == "kubectl":
	case program == "helm":
		fronts[0] = newFront(kubeconfig.ForHelm)
	default:
		fronts = append(fronts, newFront(kubeconfig.ForHelm))
	}
	started := make(chan error, 1)
	go func() { started <- startAny(ctx, fronts) }()
	select {
	case received := <-signals:
		// A credential plugin may be waiting for a person, and cannot be cancelled.
		return statusOfSignal(received), nil
	case err := <-started:
		if err != nil {
			return StatusNoFront, err
		}
	}
	defer func() {
		stop()
		tasks.Wait() // for the snapshot
	}()

	dir, err := os.MkdirTemp("", "breakwater-exec-")
	if err != nil {
		return StatusNoFront, fmt.Errorf("cannot write the command's kubeconfig: %w", err)
	}
	defer os.RemoveAll(dir)
	if config.Command.Env, err = gate.environment(dir, fronts); err != nil {
		return StatusNoFront, fmt.Errorf("cannot write the command's kubeconfig: %w", err)
	}
	status, err = runCommand(config.Command, signals)
	for _, p := range fronts {
		if status != 0 && status < statusSignalled && p.missedSchema() {
			p.say("the command asked for the schema before it was built; if that is why it failed, the next run will have it")
			waiting, cancel := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
			_ = p.awaitSchema(waiting) // The next run says what is wrong.
			cancel()
		}
	}
	return status, err
}

// mayReadV2 is false for the commands that are known not to. It errs toward true, which costs at most a wait.
func mayReadV2(program string, args []string) bool {
	verbs, known := map[string][]string{
		"kubectl": {"apply", "create", "replace", "edit", "diff", "explain", "/openapi/v2"},
		"helm":    {"install", "upgrade", "rollback", "template"},
	}[program]
	return !known || slices.ContainsFunc(args, func(arg string) bool { return slices.Contains(verbs, arg) })
}

// followCommand takes the context that kubectl or Helm is given, so that the command goes where it would go alone.
func (c *Config) followCommand(program string) error {
	flag := map[string]string{"kubectl": "--context", "helm": "--kube-context"}[program]
	if flag == "" {
		return nil
	}
	if flagValue(c.Command.Args, "--kubeconfig") != "" {
		c.say(program + ` has its own --kubeconfig, and so goes round Breakwater: give that flag to "breakwater exec" instead`)
		return nil
	}
	named := flagValue(c.Command.Args, flag)
	if named != "" && c.Context != "" && named != c.Context {
		return fmt.Errorf("exec has --context=%s, and %s has %s=%s: give only one of them", c.Context, program, flag, named)
	}
	if named != "" {
		c.Context = named
	}
	return nil
}

// flagValue returns the last value of a flag. What follows "--" belongs to another program.
func flagValue(args []string, flag string) (value string) {
	for i := 1; i < len(args) && args[i] != "--"; i++ {
		if joined, found := strings.CutPrefix(args[i], flag+"="); found {
			value = joined
		} else if args[i] == flag && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}

func (c *Config) say(text string) { fmt.Fprintln(c.Progress, "breakwater:", printable.Line(text)) }

// startAny fails only if no front starts, since the command may have no use for the other.
func startAny(ctx context.Context, fronts []*privateFront) error {
	var failures []error
	for _, p := range fronts {
		if err := p.start(ctx); err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) == len(fronts) {
		return errors.Join(failures...)
	}
	for _, err := range failures {
		fronts[0].say("the kubeconfig and the HELM_KUBE variables each choose a cluster, and one cannot be reached: " + err.Error())
	}
	return nil
}
