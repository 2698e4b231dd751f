// Command bench measures direct access, an nginx cache and Breakwater side by side, on a control
// plane of its own. docs/performance.md describes each scenario.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"breakwater.dev/breakwater/test/load"
)

type options struct {
	folders   []string
	generated int
	clusters  int
	kinds     int
	memoryMiB int
	scenarios []scenario
	sizes     []int
	burner    load.Burner
	window    time.Duration
	rounds    int
	out       string
	profiles  bool

	largeClusters int
	compareDirect bool
}

type scenario struct {
	name        string
	run         func(*bench, context.Context) error
	needsBurner bool
	// alone takes the place of run for a scenario that needs a cluster of its own.
	alone func(*bench, context.Context) error
}

// allScenarios lists the scenarios in the order in which they must run: the first request for a
// schema happens only once, and memory is read before the watches and the restarts disturb it.
// doctor lists every kind, after which the API server keeps a watch cache for each and is never idle again.
func allScenarios() []scenario {
	return []scenario{
		{name: "cold", run: (*bench).coldStart},
		{name: "size", run: (*bench).compressedSize},
		{name: "argocd-load", run: (*bench).argoLoad},
		{name: "argocd-kind", run: (*bench).argoNewKind},
		{name: "argocd-warm", run: (*bench).warmV2ForArgoCD},
		{name: "change", run: (*bench).oneChange},
		{name: "warm", run: (*bench).warmV2},
		{name: "apis", run: (*bench).aggregatedDiscovery},
		{name: "get", run: (*bench).forwardedGet},
		{name: "memory", run: (*bench).memory},
		{name: "exec", run: (*bench).laterExec},
		{name: "churn", run: burn(load.Churn), needsBurner: true},
		{name: "flood", run: burn(load.Flood), needsBurner: true},
		{name: "objects", run: burn(load.Objects), needsBurner: true},
		{name: "restart", run: (*bench).warmRestart},
		{name: "watches", run: (*bench).watches},
		{name: "stalls", run: (*bench).stalls},
		{name: "oversize", run: (*bench).oversize},
		{name: "doctor", run: (*bench).doctor},
		{name: "growth", alone: (*bench).growth},
		{name: "fleet", alone: (*bench).fleet},
		{name: "fleet-latency", alone: (*bench).fleetLatency},
		{name: "distance", alone: (*bench).distance},
	}
}

const defaultScenarios = "cold,size,argocd-load,argocd-kind,argocd-warm,change,warm,apis,get,memory,exec,restart,watches,doctor"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	opts, err := parseOptions(os.Args[1:])
	if err == nil {
		err = run(ctx, opts)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string) (options, error) {
	var opts options
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.Usage = func() {
		fmt.Fprintln(flags.Output(), "Usage: bench [flags] [FOLDER-OF-CRDS ...]")
		flags.PrintDefaults()
	}
	flags.IntVar(&opts.generated, "generate", 200, "how many CRDs to generate if no folder is given")
	flags.DurationVar(&opts.window, "window", 4*time.Second, "how long each server is read in one round of a throughput figure")
	flags.IntVar(&opts.rounds, "rounds", 3, "how often the slow measurements are repeated")
	flags.StringVar(&opts.out, "out", "dist/bench", "the folder for the results")
	flags.BoolVar(&opts.profiles, "profiles", false, "also save Breakwater's CPU and heap profiles, which slows it a little")
	names := flags.String("scenarios", "", "comma-separated scenarios (default "+defaultScenarios+", and churn if kube-burner is found)")
	sizes := flags.String("sizes", "200,500,1000,2000", "rising numbers of generated CRDs, for the growth scenario")
	flags.IntVar(&opts.clusters, "clusters", 500, "how many clusters the fleet scenario has")
	flags.IntVar(&opts.kinds, "kinds", 100, "how many kinds each of them has")
	flags.IntVar(&opts.largeClusters, "large", 30, "how many of them have six lists of 3 MB")
	flags.BoolVar(&opts.compareDirect, "direct", true, "run the fleet with direct access too")
	flags.IntVar(&opts.memoryMiB, "memory", 3072, "the container's memory limit in MiB, for the scenarios in fleet mode")
	program := flags.String("kube-burner", "", "the kube-burner program (default: from PATH)")
	if err := flags.Parse(args); err != nil {
		return opts, err
	}
	opts.folders = flags.Args()
	if opts.generated < 1 || opts.rounds < 1 || opts.window <= 0 || opts.clusters < 1 || opts.memoryMiB < 1 {
		return opts, errors.New("-generate, -rounds, -window, -clusters and -memory must be positive")
	}
	for field := range strings.SplitSeq(*sizes, ",") {
		n, err := strconv.Atoi(strings.TrimSpace(field))
		if err != nil || n <= slices.Max(append(opts.sizes, 0)) {
			return opts, fmt.Errorf("-sizes must be rising positive numbers, not %q", *sizes)
		}
		opts.sizes = append(opts.sizes, n)
	}

	var noBurner, err error
	opts.burner, noBurner = load.FindBurner(*program)
	if *names == "" {
		*names = defaultScenarios
		if noBurner == nil || *program != "" {
			*names += ",churn"
		} else {
			progress("Leaving the churn scenario out: %v", noBurner)
		}
	}
	if opts.scenarios, err = selectScenarios(*names); err != nil {
		return opts, err
	}
	if slices.ContainsFunc(opts.scenarios, func(s scenario) bool { return s.needsBurner }) {
		return opts, noBurner
	}
	return opts, nil
}

func selectScenarios(list string) ([]scenario, error) {
	var known []string
	for _, s := range allScenarios() {
		known = append(known, s.name)
	}
	wanted := strings.Split(strings.ReplaceAll(list, " ", ""), ",")
	for _, name := range wanted {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("no scenario is called %q: choose from %s", name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(allScenarios(), func(s scenario) bool { return !slices.Contains(wanted, s.name) }), nil
}

// run writes whatever was measured, even if a scenario fails.
func run(ctx context.Context, opts options) error {
	if err := os.MkdirAll(opts.out, 0o755); err != nil {
		return err
	}
	results := newReport()
	results.preamble = describeMachine()
	shared := slices.DeleteFunc(slices.Clone(opts.scenarios), func(s scenario) bool { return s.alone != nil })
	var err error
	if len(shared) > 0 {
		err = withBench(ctx, opts, results, func(b *bench) error { return b.compare(ctx, shared) })
	}
	for _, s := range opts.scenarios {
		if s.alone != nil && ctx.Err() == nil {
			err = errors.Join(err, withBench(ctx, opts, results, func(b *bench) error { return s.alone(b, ctx) }))
		}
	}
	if writeErr := results.write(opts.out); writeErr != nil {
		return errors.Join(err, writeErr)
	}
	fmt.Print("\n", results.markdown(), "\n")
	progress("The results are in %s", opts.out)
	return err
}

func progress(format string, args ...any) {
	fmt.Fprintln(os.Stderr, time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}
