package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	argoconnect "breakwater.dev/breakwater/internal/connect/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/internal/fleetstatus"
)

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
	return (&doctorOptions{output: format}).conclude(command, document, nil)
}
