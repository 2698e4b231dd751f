// Breakwater is a front for the Kubernetes API server that serves discovery and OpenAPI itself.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"unicode"

	"k8s.io/component-base/cli"
)

func main() {
	err := cli.RunNoErrOutput(newRootCommand())
	if err == nil {
		return
	}
	if message := printable(err.Error()); message != "" {
		fmt.Fprintln(os.Stderr, "breakwater:", message)
	}
	var coded interface{ ExitCode() int }
	if errors.As(err, &coded) {
		os.Exit(coded.ExitCode())
	}
	os.Exit(1)
}

// printable keeps text from a server or a file from steering the terminal. Line breaks stay.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

// untilSignal returns a context that the first SIGINT or SIGTERM ends. A second one ends the process.
func untilSignal(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
