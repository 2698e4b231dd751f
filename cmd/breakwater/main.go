// Breakwater stands in front of the Kubernetes API server, and serves discovery and OpenAPI itself.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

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

// untilSignal returns a context that the first SIGINT or SIGTERM ends. A second one ends the process.
func untilSignal(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
