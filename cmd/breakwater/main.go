// Breakwater is a front for the Kubernetes API server that serves discovery and OpenAPI itself.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/component-base/cli"

	"breakwater.dev/breakwater/internal/printable"
)

func main() {
	err := cli.RunNoErrOutput(newRootCommand())
	if err == nil {
		return
	}
	if message := printable.Lines(err.Error()); message != "" {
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
