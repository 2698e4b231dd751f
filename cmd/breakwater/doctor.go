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
	"breakwater.dev/breakwater/internal/diagnose/examine"
	"breakwater.dev/breakwater/internal/diagnose/manifest"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/internal/diagnose/survey"
	"breakwater.dev/breakwater/internal/kubeconfig"
	"breakwater.dev/breakwater/internal/printable"
)

type doctorOptions struct {
	surveyFlags
	files                            []string
	offline, serverSide, allContexts bool
	output                           report.Format
	as                               rest.ImpersonationConfig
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
  breakwater doctor -n argocd --cluster production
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
			return conclude(command, options.output, document, err)
		},
	}
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return couldNotRun(err) })
	flags := command.Flags()
	options.addTo(flags, 30*time.Second)
	flags.StringVar(&options.search.Namespace, "argocd-namespace", "", "The same as --namespace.")
	flags.BoolVar(&options.allContexts, "all-contexts", false, "Examine the cluster of each context in the kubeconfig, in one report.")
	flags.StringArrayVarP(&options.files, "filename", "f", nil, "Check rendered manifests before an install: a file, a folder, or - for standard input. May be repeated.")
	flags.BoolVar(&options.offline, "offline", false, "With -f, check the manifests on their own, with no cluster.")
	flags.BoolVar(&options.serverSide, "server-side", false, "With -f, the manifests are not applied client-side, so their size does not matter: Argo CD has ServerSideApply=true, or Flux or Helm installs them.")
	flags.StringVar(&options.as.UserName, "as", "", "The user to examine the cluster as, such as the agent's service account.")
	flags.StringArrayVar(&options.as.Groups, "as-group", nil, "With --as, a group of that user. May be repeated.")
	command.PersistentFlags().VarP(&options.output, "output", "o", "Output format: text, json or yaml.")
	command.AddCommand(newDriftCommand(options))
	return command
}

func doctorHelp() string {
	var help strings.Builder
	help.WriteString(`Examine a cluster with your own credentials. It changes nothing, needs no running
Breakwater, and works while discovery or OpenAPI is broken. It lists and watches
every kind as Argo CD does, and keeps no object. If Argo CD runs there, it also
examines Argo CD's other clusters, with the credentials in their Secrets, and names
the Applications that each fault affects. With -f it reports only what involves the
given manifests.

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
	case len(o.as.Groups) > 0 && o.as.UserName == "":
		return errors.New("--as-group needs --as")
	case o.offline && (o.allContexts || o.search.Asked() || o.as.UserName != ""):
		return errors.New("--offline uses no cluster; leave out --as, --all-contexts, --namespace and --cluster")
	case o.allContexts && (o.search.Kubeconfig.Context != "" || o.search.Asked()):
		return errors.New("--all-contexts goes with neither --context nor Argo CD's --namespace and clusters")
	}
	return o.surveyFlags.validate()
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
	ctx, options := command.Context(), o.options(progress)
	options.Planned, options.As = planned, o.as
	examineAll := func(clusters []examine.Cluster) []report.Cluster {
		return examine.Each(clusters, o.parallel, options, func(c examine.Cluster, options examine.Options) report.Cluster { return c.Examine(ctx, options) })
	}
	if o.allContexts {
		clusters, err := o.search.Kubeconfig.AllContexts()
		return report.NewFleet(subject+diagnose.Counted(len(clusters), "cluster")+" in the kubeconfig", examineAll(clusters)), err
	}
	fleet, err := o.findClusters(ctx, planned != nil)
	if errors.Is(err, kubeconfig.ErrNoCluster) {
		err = fmt.Errorf("%w; or check manifests alone with -f and --offline", err)
	}
	if err != nil {
		return report.Document{}, err
	}
	var document report.Document
	if fleet.Namespace != "" {
		document = report.NewFleet(subject+fleet.Subject(), examineAll(fleet.Clusters))
		document.Unexplained = append(document.Unexplained, diagnose.ErrorsOf(fleet.Homeless, nil)...)
	} else {
		state, err := fleet.Clusters[0].Read(ctx, options)
		if err != nil {
			return document, err
		}
		document = report.New(subject+fleet.Clusters[0].Config.Host, diagnose.Run(state))
	}
	document.Notes = fleet.Notes
	return document, nil
}

// findClusters goes beyond the kubeconfig's cluster unasked only if no flag is meant for that cluster alone.
func (o *doctorOptions) findClusters(ctx context.Context, hasManifests bool) (*examine.Fleet, error) {
	switch {
	case o.search.Asked():
	case hasManifests:
		own := o.search.Kubeconfig.Cluster()
		return &examine.Fleet{Clusters: []examine.Cluster{own}}, own.Err
	case o.as.UserName != "":
		o.search.OnlyOwn = "since --as names an account in this one"
	}
	return o.findArgoCD(ctx)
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

// conclude prints the report and chooses the exit status.
func conclude(command *cobra.Command, format report.Format, document report.Document, err error) error {
	if err == nil {
		err = document.Write(command.OutOrStdout(), format)
	}
	switch {
	case err != nil:
		return couldNotRun(err)
	case len(document.Clusters) > 0 && !slices.ContainsFunc(document.Clusters, func(c report.Cluster) bool { return c.Examined }):
		return couldNotRun(errors.New("no cluster could be examined"))
	case document.Count(diagnose.Error) > 0:
		return commandStatus{status: statusFault}
	case !slices.ContainsFunc(document.Checks, func(c diagnose.Check) bool { return c.Status == diagnose.Passed || c.Status == diagnose.Found }):
		return couldNotRun(errors.New("no rule could be checked"))
	}
	return nil
}
