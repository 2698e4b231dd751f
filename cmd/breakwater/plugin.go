package main

import (
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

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
