package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/manifest"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/internal/diagnose/survey"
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
	return diagnose.Plain(e.cause.Error())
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
	offline             bool
	timeout             time.Duration
	output              report.Format
}

func newDoctorCommand() *cobra.Command {
	options := &doctorOptions{output: report.Text}
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Name the faults that cost GitOps agents a cluster, and their remedies",
		Long:  doctorHelp(),
		Example: `  breakwater doctor
  breakwater doctor --context production -o json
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
	flags.DurationVar(&options.timeout, "timeout", 30*time.Second, "How long to read the cluster. What is unread by then is reported as not checked.")
	command.PersistentFlags().VarP(&options.output, "output", "o", "Output format: text, json or yaml.")
	command.AddCommand(newDriftCommand(options))
	return command
}

func doctorHelp() string {
	var help strings.Builder
	help.WriteString(`Examine a cluster with your own credentials. It changes nothing, needs no running
Breakwater, and works while discovery or OpenAPI is broken. With -f it reports
only what involves the given manifests.

Exit status: 0 with no error finding, 1 with one, 2 if it could not run.

Rules:`)
	for _, rule := range diagnose.Rules() {
		fmt.Fprintf(&help, "\n  %-24s %s", rule.ID, rule.Doc)
	}
	return help.String()
}

func (o *doctorOptions) examine(command *cobra.Command) (report.Document, error) {
	switch {
	case o.offline && len(o.files) == 0:
		return report.Document{}, errors.New("--offline needs manifests to check; add -f")
	case o.timeout <= 0:
		return report.Document{}, errors.New("--timeout must be positive")
	case len(o.files) == 0:
		return o.examineCluster(command, nil, "")
	}
	set, err := readManifests(command, o.files...)
	if err != nil {
		return report.Document{}, err
	}
	planned, err := set.Planned()
	if err != nil {
		return report.Document{}, err
	}
	subject := diagnose.Counted(set.Len(), "object")
	if !o.offline {
		return o.examineCluster(command, planned, subject+" against ")
	}
	return report.New(subject+", offline", diagnose.Run(survey.Offline(planned, time.Now()))), nil
}

func (o *doctorOptions) examineCluster(command *cobra.Command, planned *diagnose.State, subject string) (report.Document, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: o.context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return report.Document{}, errors.New("no kubeconfig found; give --kubeconfig, or check manifests alone with -f and --offline")
	}
	if err != nil {
		return report.Document{}, fmt.Errorf("loading the kubeconfig: %w", err)
	}
	config.UserAgent = "breakwater-doctor"

	ctx, cancel := context.WithTimeout(command.Context(), o.timeout)
	defer cancel()
	progress := report.StartProgress(command.ErrOrStderr())
	state, err := survey.Read(ctx, config, survey.Options{Planned: planned, Progress: progress.Update})
	progress.Stop()
	if err != nil {
		return report.Document{}, err
	}
	if o.kubeconfig != "" {
		state.KubectlFlags = append(state.KubectlFlags, "--kubeconfig="+o.kubeconfig)
	}
	if o.context != "" {
		state.KubectlFlags = append(state.KubectlFlags, "--context="+o.context)
	}
	return report.New(subject+config.Host, diagnose.Run(state)), nil
}

func readManifests(command *cobra.Command, paths ...string) (*manifest.Set, error) {
	set, err := manifest.Read(command.InOrStdin(), paths...)
	if err != nil {
		return nil, err
	}
	for _, location := range set.Ignored {
		command.PrintErrf("%s: ignoring a document that has neither apiVersion nor kind\n", diagnose.Plain(location))
	}
	return set, nil
}

// conclude prints the report and chooses the exit status.
func (o *doctorOptions) conclude(command *cobra.Command, document report.Document, err error) error {
	if err == nil {
		err = document.Write(command.OutOrStdout(), o.output)
	}
	switch {
	case err != nil:
		return couldNotRun(err)
	case document.Count(diagnose.Error) > 0:
		return doctorExit{code: 1}
	case !slices.ContainsFunc(document.Checks, func(c diagnose.Check) bool { return c.Status == diagnose.Passed || c.Status == diagnose.Found }):
		return couldNotRun(errors.New("no rule could be checked"))
	}
	return nil
}
