package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/internal/certs"
	"breakwater.dev/breakwater/internal/connect"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/kubeconfig"
)

// argoCDFlags are those that connect and disconnect share.
type argoCDFlags struct {
	kubeconfig, context, namespace string
	dryRun                         bool
	output                         string
	timeout                        time.Duration
}

func (f *argoCDFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "Kubeconfig of the cluster in which Argo CD runs. Defaults to KUBECONFIG, then ~/.kube/config.")
	flags.StringVar(&f.context, "context", "", "Context of that kubeconfig.")
	flags.StringVarP(&f.namespace, "namespace", "n", "argocd", "Argo CD's namespace.")
	flags.BoolVar(&f.dryRun, "dry-run", false, "Show the changes, and make none.")
	flags.StringVarP(&f.output, "output", "o", "", "With yaml, print the changes as manifests and patches, and make none. Secrets are printed with their credentials.")
	flags.DurationVar(&f.timeout, "timeout", 5*time.Minute, "How long the whole command may take.")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"yaml"}, cobra.ShellCompDirectiveNoFileComp)))
}

// run gives action the installation that the flags name, and their deadline.
func (f *argoCDFlags) run(command *cobra.Command, action func(context.Context, *connect.ArgoCD) error) error {
	if f.output != "" && f.output != "yaml" {
		return fmt.Errorf("--output must be yaml, not %q", f.output)
	}
	user, err := kubeconfig.ForUser(f.kubeconfig, f.context)
	if err != nil {
		return err
	}
	argo, err := connect.NewArgoCD(user.Config, f.namespace)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(command.Context(), f.timeout)
	defer cancel()
	return action(ctx, argo)
}

// carryOut prints or applies a plan, and says done once it has been applied.
func (f *argoCDFlags) carryOut(ctx context.Context, command *cobra.Command, plan connect.Plan, done string) error {
	for _, warning := range plan.Warnings {
		command.PrintErrln("Warning:", warning)
	}
	out := command.OutOrStdout()
	switch {
	case plan.Empty():
		command.PrintErrln("Nothing to change.")
	case f.output != "":
		command.PrintErrln("Nothing was changed. Encrypt any Secret in this output before you commit it.")
		return plan.WriteYAML(out)
	case f.dryRun:
		plan.Describe(out)
		fmt.Fprintln(out, "Dry run: nothing was changed.")
	default:
		if err := plan.Apply(ctx, out); err != nil {
			return err
		}
		fmt.Fprintln(out, done)
	}
	return nil
}

type connectFlags struct {
	argoCDFlags
	cluster, service, proxyURL, caFile, serverName, tokenFile string
	skipCheck                                                 bool
	options                                                   connect.Options
}

func newConnectCommand() *cobra.Command {
	var f connectFlags
	command := &cobra.Command{
		Use:   "argocd",
		Short: "Send Argo CD to one cluster through the front",
		Long: `Checks that the front answers with the cluster's credentials, then sets proxyUrl in Argo CD's
Secret for that cluster. No Application changes. For the cluster in which Argo CD runs, it also
mounts the front's CA in Argo CD's controller and server, which restarts them.`,
		Example: `  breakwater connect argocd --dry-run
  breakwater connect argocd --cluster prod --service breakwater/breakwater-prod`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return f.run(command, func(ctx context.Context, argo *connect.ArgoCD) error { return f.connect(ctx, command, argo) })
		},
	}
	f.addTo(command)
	flags := command.Flags()
	flags.StringVar(&f.cluster, "cluster", "in-cluster", "The cluster's name in Argo CD, its address, or its Secret's name.")
	flags.StringVar(&f.service, "service", "breakwater/breakwater", "NAMESPACE/NAME of the front's Service, in Argo CD's cluster.")
	flags.StringVar(&f.proxyURL, "proxy-url", "", "http://HOST:PORT of a front that runs elsewhere. Needs --ca-file.")
	flags.StringVar(&f.caFile, "ca-file", "", "The front's CA. With --service, it defaults to the one in the front's Secret.")
	flags.StringVar(&f.serverName, "tls-server-name", "", "The name to expect in the front's certificate. Defaults to the Service's, or with --proxy-url the cluster's.")
	flags.StringVar(&f.tokenFile, "token-file", "", "A token for the check, where the cluster's Secret holds none. It is not stored.")
	flags.BoolVar(&f.skipCheck, "skip-check", false, "Do not try the front first, for when this machine cannot reach it.")
	flags.BoolVar(&f.options.MountCA, "mount-ca", true, "For Argo CD's own cluster, mount the front's CA in its pods.")
	flags.BoolVar(&f.options.Wait, "wait", true, "Let those pods restart before sending them to the front.")
	command.MarkFlagsMutuallyExclusive("service", "proxy-url")
	return agentGroup("connect", "Point a GitOps agent at the front", command)
}

func (f *connectFlags) connect(ctx context.Context, command *cobra.Command, argo *connect.ArgoCD) error {
	cluster, err := argo.FindCluster(ctx, f.cluster)
	if err != nil {
		return err
	}
	if err := cluster.Validate(); err != nil {
		return err
	}
	front, err := f.front(ctx, argo)
	if err != nil {
		return err
	}
	if !f.skipCheck {
		token, err := f.token()
		if err != nil {
			return err
		}
		if err := argo.Check(ctx, cluster, front, token, command.ErrOrStderr()); err != nil {
			return err
		}
	}
	f.options.Whole = f.output != ""
	plan, err := argo.PlanConnect(ctx, cluster, front, f.options)
	if err != nil {
		return err
	}
	return f.carryOut(ctx, command, plan, "Connected. To go back: "+f.wayBack())
}

// wayBack is the command that undoes this connection and no other.
func (f *connectFlags) wayBack() string {
	command := "breakwater disconnect argocd"
	for _, flag := range [][2]string{{"kubeconfig", f.kubeconfig}, {"context", f.context}, {"namespace", f.namespace}, {"cluster", f.cluster}} {
		if flag[1] != "" {
			command += " " + diagnose.ShellWord("--"+flag[0]+"="+flag[1])
		}
	}
	return command
}

func (f *connectFlags) token() (string, error) {
	if f.tokenFile == "" {
		return "", nil
	}
	token, err := os.ReadFile(f.tokenFile)
	if err != nil {
		return "", fmt.Errorf("--token-file: %w", err)
	}
	return strings.TrimSpace(strings.TrimPrefix(string(token), "\ufeff")), nil
}

func (f *connectFlags) front(ctx context.Context, argo *connect.ArgoCD) (front connect.Front, err error) {
	if f.caFile != "" {
		if front.CA, err = certs.ReadCA(f.caFile); err != nil {
			return front, fmt.Errorf("--ca-file: %w", err)
		}
	}
	if f.proxyURL == "" {
		namespace, name, _ := strings.Cut(f.service, "/")
		if namespace == "" || name == "" {
			return front, fmt.Errorf("--service must be NAMESPACE/NAME, not %q", f.service)
		}
		if front, err = argo.FindFront(ctx, types.NamespacedName{Namespace: namespace, Name: name}, front.CA); err != nil {
			return front, err
		}
	} else {
		proxy, err := url.Parse(strings.TrimSuffix(f.proxyURL, "/"))
		if err != nil || proxy.Host == "" || proxy.String() != "http://"+proxy.Host {
			return front, errors.New("--proxy-url must be http://HOST:PORT, with the front's --proxy-port; what it tunnels is still TLS")
		}
		if front.CA == nil {
			return front, errors.New("--proxy-url needs --ca-file, with the front's CA")
		}
		front.ProxyURL = proxy
	}
	if f.serverName != "" {
		front.ServerName = f.serverName
	}
	return front, nil
}

func newDisconnectCommand() *cobra.Command {
	var f argoCDFlags
	var cluster string
	command := &cobra.Command{
		Use:   "argocd",
		Short: "Send Argo CD straight to its clusters again",
		Long:  "Undoes connect, from what that recorded in Argo CD's Secrets. Breakwater need not be running.",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return f.run(command, func(ctx context.Context, argo *connect.ArgoCD) error {
				plan, problem := argo.PlanDisconnect(ctx, cluster)
				if problem == nil {
					return f.carryOut(ctx, command, plan, "Disconnected.")
				}
				if plan.Empty() {
					return problem
				}
				return errors.Join(f.carryOut(ctx, command, plan, "Disconnected in part."), problem)
			})
		},
	}
	f.addTo(command)
	command.Flags().StringVar(&cluster, "cluster", "", "One cluster's name in Argo CD, its address, or its Secret's name. Defaults to every connected cluster.")
	return agentGroup("disconnect", "Point a GitOps agent back at the API server", command)
}

// agentGroup fails without an agent. Printing help and exiting 0 would let a script go on to uninstall.
func agentGroup(verb, short string, agent *cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use:   verb + " AGENT",
		Short: short,
		RunE: func(command *cobra.Command, _ []string) error {
			return fmt.Errorf("say which agent: %s %s", command.CommandPath(), agent.Name())
		},
	}
	group.AddCommand(agent)
	return group
}
