package main

import (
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

	"breakwater.dev/breakwater/internal/connect"
	"breakwater.dev/breakwater/internal/kubeconfig"
)

// argoCDFlags name an installation of Argo CD.
type argoCDFlags struct {
	kubeconfig, context, namespace string
	timeout                        time.Duration
}

func (f *argoCDFlags) addTo(command *cobra.Command, timeout time.Duration) {
	flags := command.Flags()
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "Kubeconfig of the cluster in which Argo CD runs. Defaults to KUBECONFIG, then ~/.kube/config.")
	flags.StringVar(&f.context, "context", "", "Context of that kubeconfig.")
	flags.StringVarP(&f.namespace, "namespace", "n", "argocd", "Argo CD's namespace.")
	flags.DurationVar(&f.timeout, "timeout", timeout, "How long the whole command may take.")
}

func (f *argoCDFlags) open() (*connect.ArgoCD, error) {
	user, err := kubeconfig.ForUser(f.kubeconfig, f.context)
	if err != nil {
		return nil, err
	}
	return connect.NewArgoCD(user.Config, f.namespace)
}

// frontFlags name a Breakwater.
type frontFlags struct {
	service, proxyURL, serverName string
}

func (f *frontFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.service, "service", "breakwater/breakwater", "NAMESPACE/NAME of the front's Service, in Argo CD's cluster.")
	flags.StringVar(&f.proxyURL, "proxy-url", "", "http://HOST:PORT of a front that runs elsewhere.")
	command.MarkFlagsMutuallyExclusive("service", "proxy-url")
}

func (f *frontFlags) serviceName() (name types.NamespacedName, err error) {
	name.Namespace, name.Name, _ = strings.Cut(f.service, "/")
	if len(validation.IsDNS1123Label(name.Namespace))+len(validation.IsDNS1123Label(name.Name)) > 0 {
		return name, fmt.Errorf("--service must be NAMESPACE/NAME, not %q", f.service)
	}
	return name, nil
}

// named returns what the flags alone say of the front, which need not exist any more.
func (f *frontFlags) named() (connect.Front, error) {
	if f.proxyURL == "" {
		name, err := f.serviceName()
		return connect.Front{ProxyURL: &url.URL{Scheme: "http", Host: name.Name + "." + name.Namespace + ".svc"}, ServerName: f.serverName}, err
	}
	proxy, valid := parseHostURL(f.proxyURL)
	if !valid {
		return connect.Front{}, errors.New("--proxy-url must be http://HOST:PORT, with the front's --proxy-port; what it tunnels is still TLS")
	}
	return connect.Front{ProxyURL: proxy, ServerName: f.serverName}, nil
}

func parseHostURL(text string) (parsed *url.URL, valid bool) {
	parsed, err := url.Parse(strings.TrimSuffix(text, "/"))
	return parsed, err == nil && parsed.Host != "" && parsed.String() == "http://"+parsed.Host
}

// changeFlags are those that connect and disconnect share.
type changeFlags struct {
	argoCDFlags
	frontFlags
	selection   connect.Selection
	all, dryRun bool
	output      string
	outputs     []string
}

func (f *changeFlags) addTo(command *cobra.Command, defaultClusters, outputHelp string, outputs ...string) {
	f.argoCDFlags.addTo(command, 5*time.Minute)
	f.frontFlags.addTo(command)
	f.outputs = outputs
	flags := command.Flags()
	flags.StringVar(&f.serverName, "tls-server-name", "", "The name to expect in the front's certificate. Defaults to the Service's, or with --proxy-url the cluster's.")
	flags.StringArrayVar(&f.selection.Names, "cluster", nil, "A cluster's name in Argo CD, its address, or its Secret's name. May be repeated. Defaults to "+defaultClusters+".")
	flags.StringVarP(&f.selection.Selector, "selector", "l", "", "The clusters whose Secrets have these labels, such as env=prod.")
	flags.BoolVar(&f.all, "all", false, "Every cluster.")
	flags.BoolVar(&f.dryRun, "dry-run", false, "Show the changes, and make none.")
	flags.StringVarP(&f.output, "output", "o", "", outputHelp+"With yaml, print the changes as manifests and patches, and make none. Secrets are printed with their credentials.")
	command.MarkFlagsMutuallyExclusive("cluster", "selector", "all")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(outputs, cobra.ShellCompDirectiveNoFileComp)))
}

// run makes a plan, and prints or applies it. It says done if that has changed every cluster as asked.
func (f *changeFlags) run(command *cobra.Command, done string, makePlan func(context.Context, *connect.ArgoCD) (*connect.Plan, error)) error {
	if f.output != "" && !slices.Contains(f.outputs, f.output) {
		return fmt.Errorf("--output must be %s, not %q", strings.Join(f.outputs, " or "), f.output)
	}
	// A script's unset variable must not come to mean every cluster.
	if command.Flags().Changed("selector") && strings.TrimSpace(f.selection.Selector) == "" {
		return errors.New("--selector is empty; --all chooses every cluster")
	}
	argo, err := f.open()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(command.Context(), f.timeout)
	defer cancel()
	plan, err := makePlan(ctx, argo)
	if err != nil {
		return err
	}
	for _, warning := range plan.Warnings {
		command.PrintErrln("Warning:", warning)
	}
	out := command.OutOrStdout()
	switch {
	case f.output == "fields":
		command.PrintErrln("Nothing was changed.")
		plan.WriteFields(out)
		return plan.Err()
	case plan.Empty() && plan.Err() == nil:
		done = ""
		command.PrintErrln("Nothing to change.")
	case f.output == "yaml":
		command.PrintErrln("Nothing was changed. Encrypt any Secret in this output before you commit it.")
		return errors.Join(plan.WriteYAML(out), plan.Err())
	case f.dryRun:
		done = "Dry run: nothing was changed."
		plan.Describe(out)
	default:
		plan.Apply(ctx, out)
	}
	if f.output != "" {
		return nil
	}
	if err := plan.WriteTable(out); err != nil {
		return err
	}
	plan.WriteFields(out)
	if done != "" && (plan.Err() == nil || f.dryRun) {
		fmt.Fprintln(out, done)
	}
	return plan.Err()
}
