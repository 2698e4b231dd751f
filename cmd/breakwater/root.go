package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/component-base/version"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "breakwater",
		Short: "Keep GitOps agents working when Kubernetes discovery or OpenAPI breaks",
		Long: `Breakwater is a front for the Kubernetes API server. It serves discovery and
OpenAPI itself, forwards everything else untouched, and names what is broken.`,
		Version:       version.Get().GitVersion,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %q", err, command.CommandPath()+" --help")
	})
	root.AddCommand(newServeCommand(), newDoctorCommand(), newTopCommand(), newExecCommand(), newConnectCommand(), newDisconnectCommand(), newStatusCommand(), newVersionCommand())
	adaptToName(root, os.Args)
	return root
}
