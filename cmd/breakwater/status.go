package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	argoconnect "breakwater.dev/breakwater/internal/connect/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/internal/kubeconfig"
	"breakwater.dev/breakwater/internal/printable"
)

type statusFlags struct {
	agentFlags
	frontFlags
	metricsURLs []string
	output      string
	findings    bool
}

func newStatusCommand() *cobra.Command {
	var f statusFlags
	command := &cobra.Command{
		Use:   "status",
		Short: "Show each cluster's route, and whether Breakwater serves it",
		Long: `Reads Argo CD's clusters, and asks every ready replica of Breakwater through a port-forward.
With no Argo CD in the namespace, it shows the clusters of the Breakwater that --service names.

Exit status: 0 if all that is routed to Breakwater is served, 1 if a cluster is not, 2 if it could not tell.`,
		Args: func(command *cobra.Command, args []string) error { return couldNotTell(cobra.NoArgs(command, args)) },
		RunE: func(command *cobra.Command, _ []string) error {
			if f.timeout <= 0 {
				return couldNotTell(errTimeout)
			}
			if f.findings {
				return f.printFindings(command)
			}
			status, err := f.read(command.Context())
			if err == nil {
				err = writeStatus(command.OutOrStdout(), status, f.output, time.Now())
			}
			return cmp.Or(couldNotTell(err), verdict(status.Clusters))
		},
	}
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return couldNotTell(err) })
	f.agentFlags.addTo(command, "Argo CD", "argocd", time.Minute)
	f.frontFlags.addTo(command)
	flags := command.Flags()
	flags.StringArrayVar(&f.metricsURLs, "metrics-url", nil, "http://127.0.0.1:PORT of a replica's --metrics-port, to ask in place of the Service's pods. May be repeated.")
	flags.BoolVar(&f.findings, "findings", false, "Print the findings of the Breakwater that --service names in full, with the report and the exit status of doctor.")
	flags.StringVarP(&f.output, "output", "o", "text", "Output format: text, json or yaml.")
	return command
}

func (f *statusFlags) givenReplicas() (replicas []*url.URL, err error) {
	for _, address := range f.metricsURLs {
		replica, valid := parseHostURL("http", address)
		if !valid {
			return nil, errors.New("--metrics-url must be http://HOST:PORT")
		}
		replicas = append(replicas, replica)
	}
	return replicas, nil
}

// replicas returns addresses of the metrics ports of the named Breakwater, which hold until ctx ends.
func (f *statusFlags) replicas(ctx context.Context) ([]*url.URL, error) {
	if len(f.metricsURLs) > 0 {
		return f.givenReplicas()
	}
	agent, err := f.open()
	service, nameErr := f.serviceName()
	if err := cmp.Or(err, nameErr); err != nil {
		return nil, err
	}
	return agent.Replicas(ctx, service)
}

func (f *statusFlags) read(ctx context.Context) (argoconnect.Status, error) {
	if !slices.Contains([]string{"text", "json", "yaml"}, f.output) {
		return argoconnect.Status{}, fmt.Errorf("--output must be text, json or yaml, not %q", f.output)
	}
	replicas, err := f.givenReplicas()
	if err != nil {
		return argoconnect.Status{}, err
	}
	named, err := f.named()
	if err != nil {
		return argoconnect.Status{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	agent, err := f.open()
	if errors.Is(err, kubeconfig.ErrNoCluster) && len(replicas) > 0 {
		return argoconnect.StatusOf(ctx, replicas)
	}
	if err != nil {
		return argoconnect.Status{}, err
	}
	return (&argoconnect.ArgoCD{Agent: agent}).Status(ctx, named, replicas)
}

func verdict(rows []argoconnect.Row) error {
	var notServed, unknown int
	for _, row := range rows {
		if argoconnect.NotServed(row.Cluster) {
			notServed++
		} else if row.State == argoconnect.Unknown {
			unknown++
		}
	}
	switch {
	case notServed > 0:
		return commandStatus{statusFault, fmt.Errorf("routed to Breakwater but not served: %d of %d clusters, whose Applications may still look healthy; "+
			`"breakwater disconnect argocd --hold" sends Argo CD direct`, notServed, len(rows))}
	case unknown > 0:
		return couldNotTell(fmt.Errorf("no replica could be asked about %d of %d clusters", unknown, len(rows)))
	}
	return nil
}

func writeStatus(out io.Writer, status argoconnect.Status, format string, now time.Time) error {
	if format != "text" {
		text, err := json.MarshalIndent(status, "", "  ")
		if text = append(text, '\n'); err == nil && format == "yaml" {
			text, err = yaml.JSONToYAML(text)
		}
		if err == nil {
			_, err = out.Write(text)
		}
		return err
	}
	var notes strings.Builder
	var held bool
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "CLUSTER\tROUTE\tSTATE\tSCHEMA AGE\tWITHHELD\tWORST FINDING")
	for _, row := range status.Clusters {
		route, age, withheld, finding := "direct", "", "", ""
		if row.Routed {
			route = "breakwater"
		} else if row.Held {
			route, held = "direct (held)", true
		}
		if !row.SchemaConfirmed.IsZero() {
			age = duration.HumanDuration(max(0, now.Sub(row.SchemaConfirmed)))
		}
		if len(row.Withheld) > 0 {
			withheld = row.Withheld[0]
		}
		if len(row.Withheld) > 1 {
			withheld += fmt.Sprintf(" and %d more", len(row.Withheld)-1)
		}
		if row.WorstFinding != nil {
			finding = row.WorstFinding.Severity + ": " + row.WorstFinding.Rule
		}
		cells := []string{row.Name, route, string(row.State), age, withheld, finding}
		for i, cell := range cells {
			cells[i] = printable.Line(cmp.Or(cell, "-"))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
		if row.Problem != "" {
			fmt.Fprintf(&notes, "%s: %s\n", cells[0], printable.Line(row.Problem))
		}
	}
	for i, replica := range status.Replicas {
		fmt.Fprintf(&notes, "Replica %d carries %d watches, and has headroom for %d more.\n", i+1, replica.Watches, replica.Headroom)
		if replica.Waiting > 0 {
			fmt.Fprintf(&notes, "It is full, and %d watches wait: raise the chart's resources.limits.memory.\n", replica.Waiting)
		}
	}
	if held {
		fmt.Fprintln(&notes, `Held by "breakwater disconnect argocd --hold": no tool can route these clusters, or delete their Secrets, until connect or --hold=false.`)
	}
	if notes.Len() > 0 {
		fmt.Fprint(table, "\n", notes.String())
	}
	return table.Flush()
}

// printFindings prints what the replicas have found, as doctor would, and ends as doctor would.
func (f *statusFlags) printFindings(command *cobra.Command) error {
	var format report.Format
	if err := format.Set(f.output); err != nil {
		return couldNotRun(fmt.Errorf("--output %w", err))
	}
	ctx, cancel := context.WithTimeout(command.Context(), f.timeout)
	defer cancel()
	replicas, err := f.replicas(ctx)
	if err != nil {
		return couldNotRun(err)
	}
	var clusters []report.Cluster
	for _, replica := range replicas {
		found, err := argoconnect.AskReplica[[]report.Cluster](ctx, replica, fleetstatus.FindingsPath)
		if err != nil {
			return couldNotRun(err)
		}
		clusters = report.Merge(clusters, found)
	}
	if len(clusters) == 0 {
		return couldNotRun(errors.New("no replica has run its rules yet"))
	}
	document := report.NewFleet(fmt.Sprintf("%s, as seen by %s of Breakwater", diagnose.Counted(len(clusters), "cluster"), diagnose.Counted(len(replicas), "replica")), clusters)
	document.Notes = []string{`A cluster that no replica serves or examines is left out. "breakwater doctor" reads them all, and names the Applications.`}
	return conclude(command, format, document, nil)
}
