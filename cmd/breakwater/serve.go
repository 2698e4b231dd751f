package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	_ "golang.org/x/crypto/x509roots/fallback" // The image has no roots, and a cluster's Secret may rely on them.
	cliflag "k8s.io/component-base/cli/flag"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // For --logging-format=json.
	"k8s.io/component-base/term"

	"breakwater.dev/breakwater/internal/app"
)

func newServeCommand() *cobra.Command {
	options, logging := &app.Options{}, logsapi.NewLoggingConfiguration()
	command := &cobra.Command{
		Use:   "serve",
		Short: "Serve discovery and OpenAPI, and forward all else",
		Long: `Serve discovery and OpenAPI to the callers whom the API server allows, and
forward every other request to it with the caller's own credentials.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := logsapi.ValidateAndApply(logging, nil); err != nil {
				return err
			}
			// The first SIGINT or SIGTERM ends ctx. A second one ends the process.
			ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop)
			return app.Serve(ctx, options)
		},
	}
	sections := options.Flags()
	logsapi.AddFlags(logging, sections.FlagSet("logging"))
	for _, flags := range sections.FlagSets {
		command.Flags().AddFlagSet(flags)
	}
	width, _, _ := term.TerminalSize(command.OutOrStdout()) // Without a terminal, lines are not wrapped.
	cliflag.SetUsageAndHelpFunc(command, sections, width)
	return command
}
