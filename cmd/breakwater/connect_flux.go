package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
	"breakwater.dev/breakwater/internal/connect/flux"
	"breakwater.dev/breakwater/internal/diagnose"
)

const fluxNamespace = "flux-system"

// fluxFlags are those that connect flux and disconnect flux share.
type fluxFlags struct {
	agentFlags
	apply, dryRun, wait bool
}

func (f *fluxFlags) addTo(command *cobra.Command, applyHelp string) {
	f.agentFlags.addTo(command, "Flux", fluxNamespace, 5*time.Minute)
	flags := command.Flags()
	flags.BoolVar(&f.apply, "apply", false, applyHelp)
	flags.BoolVar(&f.dryRun, "dry-run", false, "Show what --apply would change, and change nothing.")
	flags.BoolVar(&f.wait, "wait", true, "With --apply, wait for Flux's pods to restart.")
}

// withFlux makes a command's RunE.
func (f *fluxFlags) withFlux(run func(context.Context, *cobra.Command, *flux.Flux) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, _ []string) error {
		agent, err := f.open()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(command.Context(), f.timeout)
		defer cancel()
		found, err := flux.Find(ctx, agent)
		if err != nil {
			return err
		}
		return run(ctx, command, found)
	}
}

func (f *fluxFlags) carryOut(ctx context.Context, command *cobra.Command, plan *connect.Plan, done string) error {
	printWarnings(command, plan)
	fmt.Fprint(command.OutOrStdout(), plan.Run(ctx, command.OutOrStdout(), f.dryRun, done))
	return plan.Err()
}

// wayOut is the command that disconnects this Flux, from any machine whose kubeconfig is set to its cluster.
func (f *fluxFlags) wayOut() string {
	if f.namespace == fluxNamespace {
		return "breakwater disconnect flux --apply"
	}
	return "breakwater disconnect flux --apply " + diagnose.ShellWord("--namespace="+f.namespace)
}

type connectFluxFlags struct {
	fluxFlags
	frontFlags
	skipCheck    bool
	checkTimeout time.Duration
}

func newConnectFluxCommand() *cobra.Command {
	var f connectFluxFlags
	command := &cobra.Command{
		Use:   "flux",
		Short: "Send Flux to its own cluster through Breakwater",
		Long: `Checks that Breakwater answers with Flux's credentials, then prints a Kustomize patch to commit
beside gotk-components.yaml. The patch gives kustomize-controller and helm-controller a
kubeconfig for Breakwater, with each pod's own token. Nothing changes without --apply.`,
		Example: `  breakwater connect flux > clusters/prod/flux-system/breakwater.yaml
  breakwater connect flux --apply`,
		Args: cobra.NoArgs,
		RunE: f.withFlux(f.run),
	}
	f.fluxFlags.addTo(command, "Patch the controllers in the cluster, and lift the bypass that disconnect may have added.")
	flags := command.Flags()
	flags.StringVar(&f.service, "service", "breakwater/breakwater", "NAMESPACE/NAME of Breakwater's Service, in Flux's cluster.")
	flags.StringVar(&f.server, "server", "", "https://HOST[:PORT] of a Breakwater for this cluster that runs elsewhere.")
	flags.StringVar(&f.caFile, "ca-file", "", "Breakwater's CA, which --server needs. With --service, it defaults to the one in Breakwater's Secret.")
	flags.BoolVar(&f.skipCheck, "skip-check", false, "Do not try Breakwater first, for when this machine cannot reach it.")
	flags.DurationVar(&f.checkTimeout, "check-timeout", time.Minute, "How long the check may take.")
	command.MarkFlagsMutuallyExclusive("service", "server")
	return command
}

func (f *connectFluxFlags) run(ctx context.Context, command *cobra.Command, found *flux.Flux) error {
	if f.checkTimeout <= 0 {
		return errors.New("--check-timeout must be positive")
	}
	var named argocd.Breakwater
	if f.server != "" {
		server, valid := parseHostURL("https", f.server)
		if !valid || server.Hostname() == "" {
			return errors.New("--server must be https://HOST[:PORT]")
		}
		named.ServerName = server.Host
	}
	front, err := f.find(ctx, found.Agent, named)
	if err != nil {
		return err
	}
	if err := found.Connectable(front); err != nil {
		return err
	}
	if !f.skipCheck {
		checking, cancel := context.WithTimeout(ctx, f.checkTimeout)
		defer cancel()
		saw, err := found.Check(checking, front)
		if err != nil {
			return err
		}
		command.PrintErrf("Checked %s: %s\n", flux.Server(front), saw)
	}
	if f.apply || f.dryRun {
		plan, err := found.PlanConnect(front, f.wait)
		if err != nil {
			return err
		}
		if err := f.carryOut(ctx, command, plan, "Connected. To go back: "+f.fromHere(f.wayOut())); err != nil {
			return fmt.Errorf("%w. To go back: %s", err, f.fromHere(f.wayOut()))
		}
		return nil
	}
	command.PrintErrln("Nothing was changed. Commit this patch as its first lines say, or use --apply.")
	if bypassed := found.Bypassed(); len(bypassed) > 0 {
		command.PrintErrf("Warning: disconnect has made %s bypass Breakwater. Once Flux has applied this patch, run this again with --apply.\n", strings.Join(bypassed, ", "))
	}
	return flux.WritePatch(command.OutOrStdout(), front, f.wayOut())
}

const removeFromGit = "take breakwater.yaml, and its entry under patches, out of Flux's kustomization in Git"

func newDisconnectFluxCommand() *cobra.Command {
	var f fluxFlags
	command := &cobra.Command{
		Use:   "flux",
		Short: "Send Flux straight to the API server again",
		Long: `Says what to take out of Git, and fails for as long as Flux goes through Breakwater.
With --apply it disconnects Flux at once. If the patch comes from Git, it adds an annotation
that overrides the patch, and that Flux does not undo. Breakwater need not be running.`,
		Args: cobra.NoArgs,
		RunE: f.withFlux(f.disconnect),
	}
	f.addTo(command, "Change the controllers in the cluster. This is the way out while Breakwater is down.")
	return command
}

func (f *fluxFlags) disconnect(ctx context.Context, command *cobra.Command, found *flux.Flux) error {
	inGit := len(found.Kept()) > 0
	if f.apply || f.dryRun {
		plan, err := found.PlanDisconnect(f.wait)
		if err != nil {
			return err
		}
		done := "Disconnected."
		if inGit {
			done += " To make that last, " + removeFromGit + ", and then run this again.\nTo use Breakwater again: breakwater connect flux --apply"
		}
		return f.carryOut(ctx, command, plan, done)
	}
	out, connected := command.OutOrStdout(), found.Connected()
	if inGit {
		fmt.Fprintln(out, "To disconnect Flux for good, "+removeFromGit+".")
	}
	if len(connected) > 0 {
		fmt.Fprintln(out, "To disconnect it now, also while Breakwater is down:", f.fromHere(f.wayOut()))
		// A script must not go on to uninstall Breakwater.
		return fmt.Errorf("nothing was changed, and these still go through Breakwater: %s", strings.Join(connected, ", "))
	}
	fmt.Fprintln(out, "Flux does not go through Breakwater.")
	return nil
}
