package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/component-base/version"
)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			info := version.Get()
			_, err := fmt.Fprintln(command.OutOrStdout(), "breakwater", info.GitVersion, info.GoVersion, info.Platform)
			return err
		},
	}
}
