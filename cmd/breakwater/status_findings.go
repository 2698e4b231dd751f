package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/internal/fleetstatus"
)

// maxFindingsBytes holds some thousand clusters with a dozen findings each.
const maxFindingsBytes = 256 << 20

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
		found, err := askForFindings(ctx, replica)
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

func askForFindings(ctx context.Context, replica *url.URL) (clusters []report.Cluster, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, replica.JoinPath(fleetstatus.FindingsPath).String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, fmt.Errorf("a replica does not answer: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("a replica answers %s for %s: it is older than this command, or was not reached on its own loopback", response.Status, fleetstatus.FindingsPath)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxFindingsBytes)).Decode(&clusters); err != nil {
		return nil, fmt.Errorf("reading a replica's findings: %w", err)
	}
	return clusters, nil
}
