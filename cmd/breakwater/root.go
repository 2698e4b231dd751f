package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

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

// adaptToName lets the binary be kubectl's plugin, and that plugin's completer,
// under the names by which kubectl looks for them.
func adaptToName(root *cobra.Command, args []string) {
	switch strings.TrimSuffix(filepath.Base(args[0]), ".exe") {
	case "kubectl-breakwater":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl breakwater"}
	case "kubectl_complete-breakwater":
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, args[1:]...))
	}
}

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
