package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/examine"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/internal/diagnose/top"
)

type topOptions struct {
	surveyFlags
	watch  time.Duration
	order  top.Order
	rows   int
	leaves bool
	output report.Format
}

func newTopCommand() *cobra.Command {
	o := &topOptions{output: report.Text, order: top.ByBytes}
	command := &cobra.Command{
		Use:   "top",
		Short: "Show what each kind costs Argo CD, and which kinds it can safely exclude",
		Long: `Rank the kinds that Argo CD lists, in all its clusters, by bytes, objects and changes.
It changes nothing, needs no running Breakwater, and keeps no object. It prints a
resource.exclusions with no kind that an Application manages or shows in its tree.`,
		Example: `  breakwater top
  breakwater top --cluster production --sort-by changes
  breakwater top -o json | jq -r .exclusions.value`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ranking, err := o.rank(command)
			if err != nil {
				return err
			}
			return o.output.Write(command.OutOrStdout(), ranking, func() string { return ranking.Text(o.rows, o.leaves) })
		},
	}
	flags := command.Flags()
	o.addTo(flags, 2*time.Minute)
	flags.DurationVar(&o.watch, "count-changes-for", 10*time.Second, "How long to count each kind's changes. At most 1m, after which the API server may have forgotten them.")
	flags.Var(&o.order, "sort-by", "What to rank the kinds by.")
	flags.IntVar(&o.rows, "rows", 15, "How many kinds the text shows.")
	flags.BoolVar(&o.leaves, "leaves", false, "Also exclude kinds that only hang in trees, such as reports on a Pod. No status changes, but the trees lose them.")
	flags.VarP(&o.output, "output", "o", "Output format: text, json or yaml.")
	return command
}

func (o *topOptions) rank(command *cobra.Command) (top.Report, error) {
	switch err := o.validate(); {
	case err != nil:
		return top.Report{}, err
	case o.watch < 0 || o.watch > time.Minute || o.watch >= o.timeout:
		return top.Report{}, errors.New("--count-changes-for must be between 0 and 1m, and shorter than --timeout")
	case o.rows <= 0:
		return top.Report{}, errors.New("--rows must be positive")
	}
	progress := report.StartProgress(command.ErrOrStderr())
	defer progress.Stop()
	fleet, err := o.findArgoCD(command.Context())
	if err != nil {
		return top.Report{}, err
	}
	options := o.options(progress)
	options.OnlyWeights, options.CountChangesFor = true, o.watch
	clusters := examine.Each(fleet.Clusters, o.parallel, options, func(c examine.Cluster, options examine.Options) top.Cluster {
		return weigh(command.Context(), c, options)
	})
	if !slices.ContainsFunc(clusters, func(c top.Cluster) bool { return c.Reason == "" }) {
		return top.Report{}, fmt.Errorf("no cluster could be read: %s", clusters[0].Reason)
	}

	subject := fleet.Subject()
	if fleet.Namespace == "" {
		subject = fleet.Clusters[0].Config.Host
	}
	var argo *top.ArgoCD
	if fleet.Applications != nil {
		argo = &top.ArgoCD{Applications: fleet.Applications, Whole: fleet.Whole, Exclusions: fleet.Settings["resource.exclusions"]}
	}
	ranking, err := top.New(subject, clusters, argo, o.order)
	ranking.Notes = fleet.Notes
	return ranking, err
}

func weigh(ctx context.Context, cluster examine.Cluster, options examine.Options) top.Cluster {
	weighed := top.Cluster{Name: cluster.Name, Server: cluster.Agent.Server, Applications: cluster.Applications, Reason: cluster.PassedOver}
	if weighed.Reason != "" {
		return weighed
	}
	state, err := cluster.Read(ctx, options)
	switch {
	case err != nil:
		weighed.Reason = err.Error()
	case !state.Coverage.Complete(diagnose.InputDiscovery):
		weighed.Reason = "its discovery could not be read"
	default:
		weighed.Kinds = state.Listed
		unfinished := slices.DeleteFunc(slices.Clone(state.Listed), func(kind diagnose.ListedKind) bool { return !kind.Partial })
		if len(unfinished) > 0 {
			weighed.Uncounted = fmt.Sprintf(`%s could not be listed to the end, such as %s; "breakwater doctor" says why`, diagnose.Counted(len(unfinished), "kind"), unfinished[0].GroupKind)
		}
		if len(state.StaleAPIs) > 0 {
			weighed.Doubt = fmt.Sprintf("the API %s is down, so what its objects own is not known", state.StaleAPIs[0].GroupVersion)
		}
	}
	return weighed
}
