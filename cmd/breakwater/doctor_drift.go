package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/manifest"
	"breakwater.dev/breakwater/internal/diagnose/report"
)

func newDriftCommand(options *doctorOptions) *cobra.Command {
	return &cobra.Command{
		Use:   "drift A B",
		Short: "Name the fields that differ between two renders of one chart",
		Long: `Compare two renders of one chart, made with the same values. Each is a file, a
folder, or - for standard input. It prints the fields that differ, never their
values, and the ignoreDifferences that keeps Argo CD in sync.

Exit status: 0 if nothing differs but hooks, 1 if more does, 2 if it could not run.`,
		Example: "  breakwater doctor drift <(helm template app ./chart) <(helm template app ./chart)",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return couldNotRun(fmt.Errorf("drift compares two renders, and got %d", len(args)))
			}
			if args[0] == args[1] {
				return couldNotRun(errors.New("drift needs two separate renders, and got the same one twice"))
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			document, err := compareRenders(command, args)
			return conclude(command, options.output, document, err)
		},
	}
}

func compareRenders(command *cobra.Command, paths []string) (_ report.Document, err error) {
	var renders [2]*manifest.Set
	for i, path := range paths {
		renders[i], err = manifest.Read(command.InOrStdin(), path)
		printNotes(command, renders[i].Contents)
		if err != nil {
			return report.Document{}, err
		}
	}
	drifts := manifest.Compare(renders[0], renders[1])
	document := report.New(fmt.Sprintf("%s in %s against %s", diagnose.Counted(renders[0].Objects, "object"), paths[0], paths[1]), diagnose.RunOnRenders(drifts))
	document.IgnoreDifferences = diagnose.IgnoreDifferences(drifts)
	return document, nil
}
