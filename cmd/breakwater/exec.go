package main

import (
	"errors"
	"os"
	"os/exec"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/app"
	"breakwater.dev/breakwater/internal/private"
)

// commandStatus ends the process with a status. Without an error it prints nothing.
type commandStatus struct {
	status int
	err    error
}

func (s commandStatus) ExitCode() int { return s.status }

func (s commandStatus) Error() string {
	if s.err == nil {
		return ""
	}
	return s.err.Error()
}

func newExecCommand() *cobra.Command {
	options := app.NewOptions()
	sections := options.Flags()
	var patience time.Duration
	command := &cobra.Command{
		Use:   "exec [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run one command through a private front",
		Long: `Starts a front on loopback that uses your own credentials, and runs the command with KUBECONFIG
pointing there. Nothing is installed in the cluster. The exit status is the command's, or 125 if
the front could not start, 126 if the command could not, and 127 if it was not found.`,
		Example: "  breakwater exec --context prod -- helm upgrade --install app ./chart",
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return commandStatus{private.StatusNoFront, errors.New("say what to run: " + command.UseLine())}
			}
			child := exec.Command(args[0], args[1:]...)
			if child.Err != nil {
				return commandStatus{private.StatusOfFailedStart(child.Err), child.Err}
			}
			child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
			// The terminal is the command's. What the front repairs reaches it as warnings.
			if !klog.V(1).Enabled() {
				klog.StopFlushDaemon() // It reads the logger, which SetLogger writes with no lock.
				klog.SetLogger(logr.Discard())
			}
			status, err := app.Exec(command.Context(), app.ExecConfig{
				Options: options, Command: child, Patience: patience, Progress: command.ErrOrStderr(),
			})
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
	flags.DurationVar(&patience, "schema-timeout", 3*time.Minute, "How long to wait for the schema before running the command without it.")
	flags.AddFlagSet(sections.FlagSet("documents"))
	flags.AddFlagSet(sections.FlagSet("guards"))
	return command
}
