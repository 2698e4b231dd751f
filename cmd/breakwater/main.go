// Breakwater stands in front of the Kubernetes API server, and serves discovery and OpenAPI itself.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"k8s.io/component-base/cli"

	"breakwater.dev/breakwater/internal/printable"
)

func main() {
	err := cli.RunNoErrOutput(newRootCommand())
	if err == nil {
		return
	}
	// cobra indents its suggestions with tabs.
	if message := printable.Lines(strings.ReplaceAll(err.Error(), "\n\t", "\n  ")); message != "" {
		fmt.Fprintln(os.Stderr, "breakwater:", message)
	}
	var coded interface{ ExitCode() int }
	if errors.As(err, &coded) {
		os.Exit(coded.ExitCode())
	}
	os.Exit(1)
}

// The exit statuses of doctor and status.
const (
	statusFault        = 1
	statusCouldNotTell = 2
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

func couldNotTell(err error) error {
	if err == nil {
		return nil
	}
	return commandStatus{statusCouldNotTell, err}
}

// couldNotRun is couldNotTell with its message on one line. err must not be nil.
func couldNotRun(err error) error { return couldNotTell(errors.New(printable.Line(err.Error()))) }
