package main

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/manifest"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/internal/diagnose/survey"
	"breakwater.dev/breakwater/internal/hotloop"
	"breakwater.dev/breakwater/internal/kubeconfig"
	"breakwater.dev/breakwater/internal/printable"
)

// doctorExit is an outcome that scripts tell apart by its exit status.
type doctorExit struct {
	code  int
	cause error
}

func (e doctorExit) ExitCode() int { return e.code }

// Error is empty when the report has already said everything.
func (e doctorExit) Error() string {
	if e.cause == nil {
		return ""
	}
	return printable.Line(e.cause.Error())
}

func couldNotRun(err error) error {
	if err == nil {
		return nil
	}
	return doctorExit{2, err}
}

type doctorOptions struct {
	kubeconfig, context string
	files               []string
	offline, serverSide bool
	timeout             time.Duration
	output              report.Format
	as                  rest.ImpersonationConfig
	maxPages            int
	fleet               doctorFleetOptions
}

func newDoctorCommand() *cobra.Command {
	options := &doctorOptions{output: report.Text}
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Name the faults that cost GitOps agents a cluster, and their remedies",
		Long:  doctorHelp(),
		Example: `  breakwater doctor
  breakwater doctor --context production -o json
  breakwater doctor --as system:serviceaccount:argocd:argocd-application-controller
  breakwater doctor --argocd-namespace argocd
  helm template kyverno ./chart --include-crds | breakwater doctor -f -
  breakwater doctor -f rendered/ --offline`,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				return couldNotRun(fmt.Errorf("unexpected argument %q; give each file its own -f", args[0]))
			}
			return nil
		},
		RunE: func(command *cobra.Command, _ []string) error {
			document, err := options.examine(command)
			return options.conclude(command, document, err)
		},
	}
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return couldNotRun(err) })
	flags := command.Flags()
	flags.StringVar(&options.kubeconfig, "kubeconfig", "", "Path to the kubeconfig. The default is kubectl's.")
	flags.StringVar(&options.context, "context", "", "The kubeconfig context to use.")
	flags.StringArrayVarP(&options.files, "filename", "f", nil, "Check rendered manifests before an install: a file, a folder, or - for standard input. May be repeated.")
	flags.BoolVar(&options.offline, "offline", false, "With -f, check the manifests on their own, with no cluster.")
	flags.BoolVar(&options.serverSide, "server-side", false, "With -f, the manifests are not applied client-side, so their size does not matter: Argo CD has ServerSideApply=true, or Flux or Helm installs them.")
	flags.DurationVar(&options.timeout, "timeout", 30*time.Second, "How long to read a cluster. What is unread by then is reported as not checked.")
	flags.IntVar(&options.maxPages, "max-pages", 200, "How many pages of 500 objects to read of one kind. A longer list is reported as not checked.")
	flags.StringVar(&options.as.UserName, "as", "", "The user to examine the cluster as, such as the agent's service account.")
	flags.StringArrayVar(&options.as.Groups, "as-group", nil, "With --as, a group of that user. May be repeated.")
	options.fleet.addFlags(flags)
	command.PersistentFlags().VarP(&options.output, "output", "o", "Output format: text, json or yaml.")
	command.AddCommand(newDriftCommand(options))
	return command
}

func doctorHelp() string {
	var help strings.Builder
	help.WriteString(`Examine a cluster with your own credentials. It changes nothing, needs no running
Breakwater, and works while discovery or OpenAPI is broken. It lists and watches
every kind as Argo CD does, and keeps no object. With -f it reports only what
involves the given manifests.

Exit status: 0 with no error finding, 1 with one, 2 if it could not run.

Rules:`)
	for _, rule := range diagnose.Rules() {
		fmt.Fprintf(&help, "\n  %-27s %s", rule.ID, rule.Doc)
	}
	return help.String()
}

func (o *doctorOptions) validate() error {
	switch {
	case o.offline && len(o.files) == 0:
		return errors.New("--offline needs manifests to check; add -f")
	case o.serverSide && len(o.files) == 0:
		return errors.New("--server-side needs manifests to check; add -f")
	case o.timeout <= 0 || o.maxPages <= 0 || o.fleet.parallel <= 0:
		return errors.New("--timeout, --max-pages and --parallel must be positive")
	case len(o.as.Groups) > 0 && o.as.UserName == "":
		return errors.New("--as-group needs --as")
	case o.offline && (o.fleet.wanted() || o.as.UserName != ""):
		return errors.New("--offline uses no cluster; leave out --as, --all-contexts and --argocd-namespace")
	case o.fleet.allContexts && (o.context != "" || o.fleet.namespace != ""):
		return errors.New("--all-contexts goes with neither --context nor --argocd-namespace")
	case o.fleet.selector != "" && o.fleet.namespace == "":
		return errors.New("--cluster-selector needs --argocd-namespace")
	}
	return nil
}

func (o *doctorOptions) examine(command *cobra.Command) (report.Document, error) {
	if err := o.validate(); err != nil {
		return report.Document{}, err
	}
	planned, subject, err := o.readPlan(command)
	if err != nil {
		return report.Document{}, err
	}
	if o.offline {
		return report.New(subject+", offline", diagnose.Run(survey.Offline(planned, time.Now()))), nil
	}
	if planned != nil {
		subject += " against "
	}
	progress := report.StartProgress(command.ErrOrStderr())
	defer progress.Stop()
	if o.fleet.wanted() {
		return o.examineFleet(command.Context(), planned, subject, progress)
	}
	user, err := kubeconfig.ForUser(o.kubeconfig, o.context)
	if errors.Is(err, kubeconfig.ErrNoCluster) {
		return report.Document{}, fmt.Errorf("%w; or check manifests alone with -f and --offline", err)
	}
	if err != nil {
		return report.Document{}, err
	}
	cluster := examinedCluster{config: user.Config, kubectlFlags: o.kubectlFlags(o.context)}
	result, err := o.examineCluster(command.Context(), cluster, planned, progress)
	return report.New(subject+user.Config.Host, result), err
}

// readPlan returns nil without -f.
func (o *doctorOptions) readPlan(command *cobra.Command) (planned *diagnose.State, subject string, err error) {
	if len(o.files) == 0 {
		return nil, "", nil
	}
	// Most of the heap is a file's text, which costs the collector nothing to scan. By
	// default it would let as much garbage again pile up beside it.
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	planned, contents, err := manifest.Plan(command.InOrStdin(), o.files...)
	printNotes(command, contents)
	if err == nil {
		planned.Plan.ServerSide = o.serverSide
	}
	return planned, diagnose.Counted(contents.Objects, "object"), err
}

func printNotes(command *cobra.Command, contents manifest.Contents) {
	for _, note := range contents.Notes {
		command.PrintErrln(printable.Line(note))
	}
}

// examinedCluster says how doctor reaches a cluster, and how a pasted remedy does.
type examinedCluster struct {
	config       *rest.Config
	agent        survey.Agent
	kubectlFlags []string
}

func (o *doctorOptions) kubectlFlags(context string) (flags []string) {
	if o.kubeconfig != "" {
		flags = append(flags, "--kubeconfig="+o.kubeconfig)
	}
	if context != "" {
		flags = append(flags, "--context="+context)
	}
	return flags
}

func (o *doctorOptions) examineCluster(ctx context.Context, cluster examinedCluster, planned *diagnose.State, progress survey.Progress) (diagnose.Report, error) {
	config := rest.CopyConfig(cluster.config)
	config.UserAgent = "breakwater-doctor"
	if o.as.UserName != "" {
		config.Impersonate = o.as
	}
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	state, err := survey.Read(ctx, config, survey.Options{
		Planned: planned, Progress: progress, Agent: cluster.agent, MaxPages: o.maxPages, WatchWrites: hotloop.Watch,
	})
	if err != nil {
		return diagnose.Report{}, err
	}
	state.KubectlFlags = cluster.kubectlFlags
	return diagnose.Run(state), nil
}

// conclude prints the report and chooses the exit status.
func (o *doctorOptions) conclude(command *cobra.Command, document report.Document, err error) error {
	if err == nil {
		err = document.Write(command.OutOrStdout(), o.output)
	}
	switch {
	case err != nil:
		return couldNotRun(err)
	case len(document.Clusters) > 0 && !slices.ContainsFunc(document.Clusters, func(c report.Cluster) bool { return c.Examined }):
		return couldNotRun(errors.New("no cluster could be examined"))
	case document.Count(diagnose.Error) > 0:
		return doctorExit{code: 1}
	case !slices.ContainsFunc(document.Checks, func(c diagnose.Check) bool { return c.Status == diagnose.Passed || c.Status == diagnose.Found }):
		return couldNotRun(errors.New("no rule could be checked"))
	}
	return nil
}
