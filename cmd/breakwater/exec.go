package main

import (
	"errors"
	"os"
	osexec "os/exec"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/exec"
)

func newExecCommand() *cobra.Command {
	var options exec.Config
	command := &cobra.Command{
		Use:   "exec [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run one command through Breakwater, with nothing installed",
		Long: `Starts Breakwater on loopback with your own credentials, and runs the command with KUBECONFIG
pointing there. Nothing is installed in the cluster. The exit status is the command's, or 125 if
Breakwater could not start, 126 if the command could not, and 127 if it was not found.`,
		Example: "  breakwater exec --context prod -- helm upgrade --install app ./chart",
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return commandStatus{exec.StatusNoFront, errors.New("say what to run: " + command.UseLine())}
			}
			child := osexec.Command(args[0], args[1:]...)
			if child.Err != nil {
				return commandStatus{exec.StatusOfFailedStart(child.Err), child.Err}
			}
			child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
			// The terminal is the command's. What Breakwater repairs reaches it as warnings.
			if !klog.V(1).Enabled() {
				klog.StopFlushDaemon() // It reads the logger, which SetLogger writes with no lock.
				klog.SetLogger(logr.Discard())
			}
			options.Command, options.Progress = child, command.ErrOrStderr()
			status, err := exec.Run(command.Context(), options)
			if status == 0 {
				return err
			}
			return commandStatus{status, err}
		},
	}
	flags := command.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&options.Kubeconfig, "kubeconfig", "", "Your kubeconfig. The default is the one that kubectl would use.")
	flags.StringVar(&options.Context, "context", "", "The kubeconfig context to use. The default is its current context.")
	flags.StringVar(&options.CacheDir, "cache-dir", "", "The folder that keeps each cluster's snapshot between runs. The default is breakwater in the user's cache folder.")
	flags.DurationVar(&options.Patience, "schema-timeout", 3*time.Minute, "How long to wait for the schema before running the command without it. Only a command that may read it waits, and only if the API server's own is broken or slow.")
	options.AddDocumentFlags(flags)
	options.AddGuardFlags(flags)
	return command
}
