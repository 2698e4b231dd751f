package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/certs"
	"breakwater.dev/breakwater/internal/connect"
	argoconnect "breakwater.dev/breakwater/internal/connect/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/kubeconfig"
)

// agentFlags name an installation of Argo CD or Flux.
type agentFlags struct {
	kubeconfig, context, namespace string
	timeout                        time.Duration
}

func (f *agentFlags) addTo(command *cobra.Command, agent, namespace string, timeout time.Duration) {
	flags := command.Flags()
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "Kubeconfig of the cluster in which "+agent+" runs. Defaults to KUBECONFIG, then ~/.kube/config.")
	flags.StringVar(&f.context, "context", "", "Context of that kubeconfig.")
	flags.StringVarP(&f.namespace, "namespace", "n", namespace, agent+"'s namespace.")
	flags.DurationVar(&f.timeout, "timeout", timeout, "How long the whole command may take.")
}

var errTimeout = errors.New("--timeout must be positive")

func (f *agentFlags) open() (connect.Agent, error) {
	if f.timeout <= 0 {
		return connect.Agent{}, errTimeout
	}
	user, err := kubeconfig.ForUser(f.kubeconfig, f.context)
	if err != nil {
		return connect.Agent{}, err
	}
	return connect.NewAgent(user.Config, f.namespace)
}

// withFlags appends to a command the flags that have a value.
func withFlags(command string, flags ...[2]string) string {
	for _, flag := range flags {
		if flag[1] != "" {
			command += " " + diagnose.ShellWord("--"+flag[0]+"="+flag[1])
		}
	}
	return command
}

// fromHere makes a command name the cluster as this run did.
func (f *agentFlags) fromHere(command string) string {
	return withFlags(command, [2]string{"kubeconfig", f.kubeconfig}, [2]string{"context", f.context})
}

// frontFlags name a Breakwater.
type frontFlags struct {
	service, serverName, caFile string
	// For a Breakwater that runs elsewhere, Argo CD takes proxyURL and Flux takes server.
	proxyURL, server string
}

func (f *frontFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.service, "service", "breakwater/breakwater", "NAMESPACE/NAME of Breakwater's Service, in Argo CD's cluster.")
	flags.StringVar(&f.proxyURL, "proxy-url", "", "http://HOST:PORT of a Breakwater that runs elsewhere.")
	command.MarkFlagsMutuallyExclusive("service", "proxy-url")
}

// find returns the Breakwater behind --service. If --proxy-url or --server has named one elsewhere, it returns named with its CA.
func (f *frontFlags) find(ctx context.Context, agent connect.Agent, named argocd.Breakwater) (front connect.Front, err error) {
	if f.caFile != "" {
		if named.CA, err = certs.ReadCA(f.caFile); err != nil {
			return front, fmt.Errorf("--ca-file: %w", err)
		}
	}
	switch {
	case f.proxyURL != "" && named.CA == nil:
		return front, errors.New("--proxy-url needs --ca-file, with Breakwater's CA")
	case f.server != "" && named.CA == nil:
		return front, errors.New("--server needs --ca-file, with Breakwater's CA")
	case f.proxyURL != "" || f.server != "":
		return connect.Front{Breakwater: named}, nil
	}
	service, err := f.serviceName()
	if err != nil {
		return front, err
	}
	front, err = agent.FindFront(ctx, service, named.CA)
	front.ServerName = cmp.Or(f.serverName, front.ServerName)
	return front, err
}

func (f *frontFlags) serviceName() (name types.NamespacedName, err error) {
	name.Namespace, name.Name, _ = strings.Cut(f.service, "/")
	if len(validation.IsDNS1123Label(name.Namespace))+len(validation.IsDNS1123Label(name.Name)) > 0 {
		return name, fmt.Errorf("--service must be NAMESPACE/NAME, not %q", f.service)
	}
	return name, nil
}

// named returns what the flags alone say of Breakwater, which need not exist any more.
func (f *frontFlags) named() (argocd.Breakwater, error) {
	if f.proxyURL == "" {
		name, err := f.serviceName()
		return argocd.Breakwater{ProxyURL: &url.URL{Scheme: "http", Host: name.Name + "." + name.Namespace + ".svc"}, ServerName: f.serverName}, err
	}
	proxy, valid := parseHostURL("http", f.proxyURL)
	if !valid {
		return argocd.Breakwater{}, errors.New("--proxy-url must be http://HOST:PORT, with Breakwater's --proxy-port; what it tunnels is still TLS")
	}
	return argocd.Breakwater{ProxyURL: proxy, ServerName: f.serverName}, nil
}

func parseHostURL(scheme, text string) (parsed *url.URL, valid bool) {
	parsed, err := url.Parse(strings.TrimSuffix(text, "/"))
	return parsed, err == nil && parsed.Host != "" && parsed.String() == scheme+"://"+parsed.Host
}

// changeFlags are those that connect and disconnect share.
type changeFlags struct {
	agentFlags
	frontFlags
	selection   argocd.Selection
	all, dryRun bool
	output      string
	outputs     []string
}

func (f *changeFlags) addTo(command *cobra.Command, defaultClusters, outputHelp string, outputs ...string) {
	f.agentFlags.addTo(command, "Argo CD", "argocd", 5*time.Minute)
	f.frontFlags.addTo(command)
	f.outputs = outputs
	flags := command.Flags()
	flags.StringVar(&f.serverName, "tls-server-name", "", "The name to expect in Breakwater's certificate. Defaults to the Service's, or with --proxy-url the cluster's.")
	flags.StringArrayVar(&f.selection.Names, "cluster", nil, "A cluster's name in Argo CD, its address, or its Secret's name. May be repeated. Defaults to "+defaultClusters+".")
	flags.StringVarP(&f.selection.Selector, "selector", "l", "", "The clusters whose Secrets have these labels, such as env=prod.")
	flags.BoolVar(&f.all, "all", false, "Every cluster.")
	flags.BoolVar(&f.dryRun, "dry-run", false, "Show the changes, and make none.")
	flags.StringVarP(&f.output, "output", "o", "", outputHelp+"With yaml, print the changes as manifests and patches, and make none. Secrets are printed with their credentials.")
	command.MarkFlagsMutuallyExclusive("cluster", "selector", "all")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(outputs, cobra.ShellCompDirectiveNoFileComp)))
}

// run makes a plan, and prints or applies it. It says done if that has changed every cluster as asked.
func (f *changeFlags) run(command *cobra.Command, done string, makePlan func(context.Context, *argoconnect.ArgoCD) (*argoconnect.Plan, error)) error {
	if f.output != "" && !slices.Contains(f.outputs, f.output) {
		return fmt.Errorf("--output must be %s, not %q", strings.Join(f.outputs, " or "), f.output)
	}
	// A script's unset variable must not come to mean every cluster.
	if command.Flags().Changed("selector") && strings.TrimSpace(f.selection.Selector) == "" {
		return errors.New("--selector is empty; --all chooses every cluster")
	}
	agent, err := f.open()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(command.Context(), f.timeout)
	defer cancel()
	plan, err := makePlan(ctx, &argoconnect.ArgoCD{Agent: agent})
	if err != nil {
		return err
	}
	out := command.OutOrStdout()
	printWarnings(command, plan.Plan)
	switch f.output {
	case "fields", "ca-data":
		command.PrintErrln("Nothing was changed.")
		plan.WriteFields(out)
		return plan.Err()
	case "yaml":
		command.PrintErrln("Nothing was changed. Encrypt any Secret in this output before you commit it.")
		return errors.Join(plan.WriteYAML(out), plan.Err())
	}
	last := plan.Run(ctx, out, f.dryRun, done)
	if err := plan.WriteTable(out); err != nil {
		return err
	}
	plan.WriteFields(out)
	fmt.Fprint(out, last)
	return plan.Err()
}

func printWarnings(command *cobra.Command, plan *connect.Plan) {
	for _, warning := range plan.Warnings {
		command.PrintErrln("Warning:", warning)
	}
}
