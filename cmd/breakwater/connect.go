package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"breakwater.dev/breakwater/internal/argocd"
	argoconnect "breakwater.dev/breakwater/internal/connect/argocd"
)

type connectFlags struct {
	changeFlags
	tokenFile string
	options   argoconnect.Options
}

func newConnectCommand() *cobra.Command {
	var f connectFlags
	command := &cobra.Command{
		Use:   "argocd",
		Short: "Send Argo CD to its clusters through Breakwater",
		Long: `Checks that Breakwater answers with each cluster's credentials, then sets proxyUrl in Argo CD's
Secrets for those that pass, and refreshes their Applications. For the cluster in which Argo CD
runs, it also mounts Breakwater's CA in Argo CD's controller and server, which restarts them.
Argo CD before 2.14 has no proxyUrl, so its controller gets HTTPS_PROXY and NO_PROXY instead.

A Secret that belongs to Git or to a controller is left alone, and the fields to add are printed.
Run this again once they have arrived, to refresh the Applications.`,
		Example: `  breakwater connect argocd --dry-run
  breakwater connect argocd --all
  breakwater connect argocd --selector env=prod -o fields
  breakwater connect argocd --cluster prod --service breakwater/breakwater-prod`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if !f.all && f.selection.Selector == "" && len(f.selection.Names) == 0 {
				f.selection.Names = []string{argocd.InClusterName}
			}
			f.options.Whole, f.options.Progress = f.output != "", command.ErrOrStderr()
			f.options.FieldsOnly, f.options.WholeCA = f.output == "fields" || f.output == "ca-data", f.output == "ca-data"
			return f.run(command, "Connected. To go back: "+f.wayBack(), f.plan)
		},
	}
	f.addTo(command, argocd.InClusterName, "With fields, print what to add to the Secrets' sources, with no credentials, and change nothing. "+
		"With ca-data, print the same with each cluster's finished caData. ", "fields", "ca-data", "yaml")
	flags := command.Flags()
	flags.StringVar(&f.caFile, "ca-file", "", "Breakwater's CA, which --proxy-url needs. With --service, it defaults to the one in Breakwater's Secret.")
	flags.StringVar(&f.tokenFile, "token-file", "", "A token for the check of one cluster, whose Secret holds none. It is not stored.")
	flags.BoolVar(&f.options.SkipCheck, "skip-check", false, "Do not try Breakwater first, for when this machine cannot reach it.")
	flags.DurationVar(&f.options.CheckTimeout, "check-timeout", time.Minute, "How long the check of one cluster may take.")
	flags.BoolVar(&f.options.Force, "force", false, "Change a Secret even if it belongs to another tool, which may undo that.")
	flags.StringVar(&f.options.Version, "argocd-version", "", "Argo CD's version, such as 2.11, if the controller's image does not show it.")
	flags.StringSliceVar(&f.options.NoProxy, "no-proxy", nil, "For Argo CD before 2.14, more hosts that its controller must reach directly, as in NO_PROXY.")
	flags.BoolVar(&f.options.MountCA, "mount-ca", true, "For Argo CD's own cluster, mount Breakwater's CA in its pods.")
	flags.BoolVar(&f.options.Wait, "wait", true, "Wait for Argo CD's pods to restart, before the Secret of their own cluster sends them to Breakwater.")
	return agentGroup("connect", "Point a GitOps agent at Breakwater", command, newConnectFluxCommand())
}

func (f *connectFlags) plan(ctx context.Context, argo *argoconnect.ArgoCD) (*argoconnect.Plan, error) {
	if f.options.CheckTimeout <= 0 {
		return nil, errors.New("--check-timeout must be positive")
	}
	named, err := f.named()
	if err != nil {
		return nil, err
	}
	front, err := f.find(ctx, argo.Agent, named)
	if err != nil {
		return nil, err
	}
	if f.tokenFile != "" {
		token, err := os.ReadFile(f.tokenFile)
		if err != nil {
			return nil, fmt.Errorf("--token-file: %w", err)
		}
		f.options.Token = strings.TrimSpace(strings.TrimPrefix(string(token), "\ufeff"))
	}
	return argo.PlanConnect(ctx, f.selection, front, f.options)
}

// wayBack is the command that undoes this connection and no other.
func (f *connectFlags) wayBack() string {
	flags := [][2]string{{"namespace", f.namespace}, {"selector", f.selection.Selector}}
	for _, name := range f.selection.Names {
		flags = append(flags, [2]string{"cluster", name})
	}
	return withFlags(f.fromHere("breakwater disconnect argocd"), flags...)
}

func newDisconnectCommand() *cobra.Command {
	var f changeFlags
	var held bool
	command := &cobra.Command{
		Use:   "argocd",
		Short: "Send Argo CD straight to its clusters again",
		Long: `Undoes connect, from what that recorded on Argo CD's objects, and waits for any pods to restart.
It also undoes a route to Breakwater that was made by hand. Breakwater need not be running.

If Git or another tool would put a route back, --hold has the API server refuse that until the next connect.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			hold, done := argoconnect.LeaveHold, "Disconnected."
			if held {
				hold, done = argoconnect.AddHold, `Disconnected, and held direct until "breakwater connect argocd", or --hold=false.`
			} else if command.Flags().Changed("hold") {
				hold = argoconnect.LiftHold
			}
			return f.run(command, done, func(ctx context.Context, argo *argoconnect.ArgoCD) (*argoconnect.Plan, error) {
				named, err := f.named()
				if err != nil {
					return nil, err
				}
				return argo.PlanDisconnect(ctx, f.selection, named, hold)
			})
		},
	}
	f.addTo(command, "every cluster", "", "yaml")
	command.Flags().BoolVar(&held, "hold", false, "Stay direct whoever owns the Secrets, with no commit, until the next connect. --hold=false lifts the hold without connecting.")
	return agentGroup("disconnect", "Point a GitOps agent back at the API server", command, newDisconnectFluxCommand())
}

// agentGroup fails without an agent. Printing help and exiting 0 would let a script go on to uninstall.
func agentGroup(verb, short string, agents ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use:   verb + " AGENT",
		Short: short,
		RunE: func(command *cobra.Command, _ []string) error {
			return fmt.Errorf("say which agent: %[1]s argocd, or %[1]s flux", command.CommandPath())
		},
	}
	group.AddCommand(agents...)
	return group
}
