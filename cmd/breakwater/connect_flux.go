package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"breakwater.dev/breakwater/internal/certs"
	"breakwater.dev/breakwater/internal/connect"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/kubeconfig"
)

const fluxNamespace = "flux-system"

// fluxFlags are those that connect flux and disconnect flux share.
type fluxFlags struct {
	kubeconfig, context, namespace string
	timeout                        time.Duration
	apply, dryRun, wait            bool
}

func (f *fluxFlags) addTo(command *cobra.Command, applyHelp string) {
	flags := command.Flags()
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "Kubeconfig of the cluster in which Flux runs. Defaults to KUBECONFIG, then ~/.kube/config.")
	flags.StringVar(&f.context, "context", "", "Context of that kubeconfig.")
	flags.StringVarP(&f.namespace, "namespace", "n", fluxNamespace, "Flux's namespace.")
	flags.DurationVar(&f.timeout, "timeout", 5*time.Minute, "How long the whole command may take.")
	flags.BoolVar(&f.apply, "apply", false, applyHelp)
	flags.BoolVar(&f.dryRun, "dry-run", false, "Show what --apply would change, and change nothing.")
	flags.BoolVar(&f.wait, "wait", true, "With --apply, wait for Flux's pods to restart.")
}

// withFlux makes a command's RunE.
func (f *fluxFlags) withFlux(run func(context.Context, *cobra.Command, *connect.Flux) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, _ []string) error {
		if f.timeout <= 0 {
			return errors.New("--timeout must be positive")
		}
		user, err := kubeconfig.ForUser(f.kubeconfig, f.context)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(command.Context(), f.timeout)
		defer cancel()
		flux, err := connect.FindFlux(ctx, user.Config, f.namespace)
		if err != nil {
			return err
		}
		return run(ctx, command, flux)
	}
}

func (f *fluxFlags) carryOut(ctx context.Context, command *cobra.Command, plan *connect.Plan, done string) error {
	for _, warning := range plan.Warnings {
		command.PrintErrln("Warning:", warning)
	}
	out := command.OutOrStdout()
	switch {
	case plan.Empty():
		done = "Nothing to change."
	case f.dryRun:
		done = "Dry run: nothing was changed."
		plan.Describe(out)
	default:
		plan.Apply(ctx, out)
	}
	if plan.Err() == nil {
		fmt.Fprintln(out, done)
	}
	return plan.Err()
}

// wayOut is the command that disconnects this Flux, from any machine whose kubeconfig is set to its cluster.
func (f *fluxFlags) wayOut() string {
	if f.namespace == fluxNamespace {
		return "breakwater disconnect flux --apply"
	}
	return "breakwater disconnect flux --apply " + diagnose.ShellWord("--namespace="+f.namespace)
}

// wayOutFromHere also names the cluster as this run did.
func (f *fluxFlags) wayOutFromHere() string {
	command := f.wayOut()
	for _, flag := range [][2]string{{"kubeconfig", f.kubeconfig}, {"context", f.context}} {
		if flag[1] != "" {
			command += " " + diagnose.ShellWord("--"+flag[0]+"="+flag[1])
		}
	}
	return command
}

type connectFluxFlags struct {
	fluxFlags
	service, server, caFile string
	skipCheck               bool
	checkTimeout            time.Duration
}

func newConnectFluxCommand() *cobra.Command {
	var f connectFluxFlags
	command := &cobra.Command{
		Use:   "flux",
		Short: "Send Flux to its own cluster through the front",
		Long: `Checks that the front answers with Flux's credentials, then prints a Kustomize patch to commit
beside gotk-components.yaml. The patch gives kustomize-controller and helm-controller a
kubeconfig for the front, with each pod's own token. Nothing changes without --apply.`,
		Example: `  breakwater connect flux > clusters/prod/flux-system/breakwater.yaml
  breakwater connect flux --apply`,
		Args: cobra.NoArgs,
		RunE: f.withFlux(f.run),
	}
	f.addTo(command, "Patch the controllers in the cluster, and lift the bypass that disconnect may have added.")
	flags := command.Flags()
	flags.StringVar(&f.service, "service", "breakwater/breakwater", "NAMESPACE/NAME of the front's Service, in Flux's cluster.")
	flags.StringVar(&f.server, "server", "", "https://HOST[:PORT] of a front for this cluster that runs elsewhere.")
	flags.StringVar(&f.caFile, "ca-file", "", "The front's CA, which --server needs. With --service, it defaults to the one in the front's Secret.")
	flags.BoolVar(&f.skipCheck, "skip-check", false, "Do not try the front first, for when this machine cannot reach it.")
	flags.DurationVar(&f.checkTimeout, "check-timeout", time.Minute, "How long the check may take.")
	command.MarkFlagsMutuallyExclusive("service", "server")
	return command
}

func (f *connectFluxFlags) run(ctx context.Context, command *cobra.Command, flux *connect.Flux) error {
	if f.checkTimeout <= 0 {
		return errors.New("--check-timeout must be positive")
	}
	front, err := f.front(ctx, flux)
	if err != nil {
		return err
	}
	if err := flux.Connectable(front); err != nil {
		return err
	}
	if !f.skipCheck {
		checking, cancel := context.WithTimeout(ctx, f.checkTimeout)
		defer cancel()
		saw, err := flux.Check(checking, front)
		if err != nil {
			return err
		}
		command.PrintErrf("Checked %s: %s\n", front.Server, saw)
	}
	if f.apply || f.dryRun {
		plan, err := flux.PlanConnect(front, f.wait)
		if err != nil {
			return err
		}
		if err := f.carryOut(ctx, command, plan, "Connected. To go back: "+f.wayOutFromHere()); err != nil {
			return fmt.Errorf("%w. To go back: %s", err, f.wayOutFromHere())
		}
		return nil
	}
	command.PrintErrln("Nothing was changed. Commit this patch as its first lines say, or use --apply.")
	if bypassed := flux.Bypassed(); len(bypassed) > 0 {
		command.PrintErrf("Warning: disconnect has made %s bypass the front. Once Flux has applied this patch, run this again with --apply.\n", strings.Join(bypassed, ", "))
	}
	return connect.WriteFluxPatch(command.OutOrStdout(), front, f.wayOut())
}

func (f *connectFluxFlags) front(ctx context.Context, flux *connect.Flux) (front connect.FluxFront, err error) {
	if f.caFile != "" {
		if front.CA, err = certs.ReadCA(f.caFile); err != nil {
			return front, fmt.Errorf("--ca-file: %w", err)
		}
	}
	if f.server == "" {
		service, err := (&frontFlags{service: f.service}).serviceName()
		if err != nil {
			return front, err
		}
		return flux.FindFront(ctx, service, front.CA)
	}
	front.Server, err = url.Parse(strings.TrimSuffix(f.server, "/"))
	if err != nil || front.Server.Hostname() == "" || front.Server.String() != "https://"+front.Server.Host {
		return front, errors.New("--server must be https://HOST[:PORT]")
	}
	if front.CA == nil {
		return front, errors.New("--server needs --ca-file, with the front's CA")
	}
	return front, nil
}

const removeFromGit = "take breakwater.yaml, and its entry under patches, out of Flux's kustomization in Git"

func newDisconnectFluxCommand() *cobra.Command {
	var f fluxFlags
	command := &cobra.Command{
		Use:   "flux",
		Short: "Send Flux straight to the API server again",
		Long: `Says what to take out of Git, and fails for as long as Flux goes through the front.
With --apply it disconnects Flux at once. If the patch comes from Git, it adds an annotation
that overrides the patch, and that Flux does not undo. Breakwater need not be running.`,
		Args: cobra.NoArgs,
		RunE: f.withFlux(f.disconnect),
	}
	f.addTo(command, "Change the controllers in the cluster. This is the way out while Breakwater is down.")
	return command
}

func (f *fluxFlags) disconnect(ctx context.Context, command *cobra.Command, flux *connect.Flux) error {
	inGit := len(flux.Kept()) > 0
	if f.apply || f.dryRun {
		plan, err := flux.PlanDisconnect(f.wait)
		if err != nil {
			return err
		}
		done := "Disconnected."
		if inGit {
			done += " To make that last, " + removeFromGit + ", and then run this again.\nTo use the front again: breakwater connect flux --apply"
		}
		return f.carryOut(ctx, command, plan, done)
	}
	out, connected := command.OutOrStdout(), flux.Connected()
	if inGit {
		fmt.Fprintln(out, "To disconnect Flux for good, "+removeFromGit+".")
	}
	if len(connected) > 0 {
		fmt.Fprintln(out, "To disconnect it now, also while Breakwater is down:", f.wayOutFromHere())
		// A script must not go on to uninstall Breakwater.
		return fmt.Errorf("nothing was changed, and these still go through the front: %s", strings.Join(connected, ", "))
	}
	fmt.Fprintln(out, "Flux does not go through the front.")
	return nil
}
