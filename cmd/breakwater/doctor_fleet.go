package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/internal/diagnose/survey"
	"breakwater.dev/breakwater/internal/kubeconfig"
)

type doctorFleetOptions struct {
	allContexts         bool
	namespace, selector string
	parallel            int
}

func (o *doctorFleetOptions) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.allContexts, "all-contexts", false, "Examine the cluster of each context in the kubeconfig, in one report.")
	flags.StringVar(&o.namespace, "argocd-namespace", "", "Examine each cluster of the Argo CD in this namespace, with the credentials in its Secret, in one report.")
	flags.StringVar(&o.selector, "cluster-selector", "", "With --argocd-namespace, examine only the clusters whose Secrets match this label selector.")
	flags.IntVar(&o.parallel, "parallel", 4, "How many clusters to examine at a time.")
}

func (o *doctorFleetOptions) wanted() bool { return o.allContexts || o.namespace != "" }

// fleetMember is one cluster to examine.
type fleetMember struct {
	examinedCluster
	name   string
	source diagnose.Object
	// err is a fault in its description. passedOver says why a sound one is not examined.
	err        error
	passedOver string
}

func (o *doctorOptions) examineFleet(ctx context.Context, planned *diagnose.State, subject string, progress *report.Progress) (report.Document, error) {
	find, where := o.contextMembers, " in the kubeconfig"
	if !o.fleet.allContexts {
		find, where = o.argoMembers, " of the Argo CD in "+o.fleet.namespace
	}
	members, err := find(ctx)
	if err != nil {
		return report.Document{}, err
	}
	slices.SortStableFunc(members, func(a, b fleetMember) int { return strings.Compare(a.name, b.name) })

	progress.Update(diagnose.InputClusters, false)
	clusters := make([]report.Cluster, len(members))
	var done atomic.Int64
	var running errgroup.Group
	running.SetLimit(o.fleet.parallel)
	for i, member := range members {
		running.Go(func() error {
			clusters[i] = o.examineMember(ctx, member, planned)
			progress.Count(diagnose.InputClusters, int(done.Add(1)), len(members))
			return nil
		})
	}
	_ = running.Wait() // A cluster's failure is in its report.
	return report.NewFleet(subject+diagnose.Counted(len(members), "cluster")+where, clusters), nil
}

func (o *doctorOptions) examineMember(ctx context.Context, member fleetMember, planned *diagnose.State) report.Cluster {
	if member.passedOver != "" {
		return report.Cluster{Name: member.name, Reason: member.passedOver, Report: diagnose.Report{Findings: []diagnose.Finding{}, Checks: []diagnose.Check{}}}
	}
	result, err := diagnose.Report{}, member.err
	if err == nil {
		result, err = o.examineCluster(ctx, member.examinedCluster, planned, nil)
	}
	if err != nil {
		result = diagnose.RunOnUnusable(diagnose.UnusableCluster{Name: member.name, Source: member.source, Problem: err.Error()})
	}
	return report.Cluster{Name: member.name, Examined: err == nil, Report: result}
}

func (o *doctorOptions) contextMembers(context.Context) ([]fleetMember, error) {
	names, err := kubeconfig.Contexts(o.kubeconfig)
	var members []fleetMember
	for _, name := range names {
		user, err := kubeconfig.ForUser(o.kubeconfig, name)
		members = append(members, fleetMember{
			name: name, source: diagnose.Object{Kind: "Context", Name: name}, err: err,
			examinedCluster: examinedCluster{config: user.Config, kubectlFlags: o.kubectlFlags(name)},
		})
	}
	return members, err
}

func (o *doctorOptions) argoMembers(ctx context.Context) ([]fleetMember, error) {
	user, err := kubeconfig.ForUser(o.kubeconfig, o.context)
	if err != nil {
		return nil, err
	}
	client, err := kubernetes.NewForConfig(user.Config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	selector := strings.TrimSuffix(argocd.Selector+","+o.fleet.selector, ",")
	secrets, err := client.CoreV1().Secrets(o.fleet.namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, fmt.Errorf("cannot list Argo CD's cluster Secrets: %w", err)
	}
	settings, err := client.CoreV1().ConfigMaps(o.fleet.namespace).Get(ctx, "argocd-cm", metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("cannot read which kinds Argo CD lists: %w", err)
	}
	if len(secrets.Items) == 0 && (err != nil || o.fleet.selector != "") {
		return nil, fmt.Errorf("no Secret in the namespace %s matches %s: check --argocd-namespace and --cluster-selector", o.fleet.namespace, selector)
	}
	// Argo CD manages the cluster that it runs in, with or without a Secret.
	addLocal := err == nil && o.fleet.selector == "" && settings.Data["cluster.inClusterEnabled"] != "false"
	agent, err := agentFrom(settings)
	if err != nil {
		return nil, err
	}

	local := examinedCluster{config: user.Config, agent: agent, kubectlFlags: o.kubectlFlags(o.context)}
	local.agent.Server = argocd.InCluster
	var members []fleetMember
	for i := range secrets.Items {
		member := o.secretMember(&secrets.Items[i], local)
		members, addLocal = append(members, member), addLocal && member.agent.Server != argocd.InCluster
	}
	if addLocal {
		members = append(members, fleetMember{name: argocd.InClusterName, source: diagnose.Object{Kind: "Context", Name: user.Context}, examinedCluster: local})
	}
	return members, nil
}

func agentFrom(settings *corev1.ConfigMap) (survey.Agent, error) {
	agent := survey.Agent{RespectRBAC: settings.Data["resource.respectRBAC"] != ""}
	for key, filters := range map[string]*[]survey.ResourceFilter{"resource.inclusions": &agent.Inclusions, "resource.exclusions": &agent.Exclusions} {
		if err := yaml.Unmarshal([]byte(settings.Data[key]), filters); err != nil {
			return agent, fmt.Errorf("cannot read %s in argocd-cm: %w", key, err)
		}
	}
	return agent, nil
}

// secretMember reaches a cluster as Argo CD would without Breakwater, which hides faults.
func (o *doctorOptions) secretMember(secret *corev1.Secret, local examinedCluster) fleetMember {
	cluster, err := argocd.Parse(secret)
	member := fleetMember{
		name: cluster.Name, err: err, examinedCluster: local,
		source: diagnose.Object{Kind: "Secret", Namespace: secret.Namespace, Name: secret.Name, Owner: diagnose.OwnerOf(secret)},
	}
	member.agent.Server, member.agent.Namespaces = cluster.Server, cluster.Namespaces
	member.agent.ClusterResources = string(secret.Data["clusterResources"]) == "true"
	if err != nil || cluster.IsLocal() {
		return member
	}
	member.kubectlFlags = o.kubectlFlags(cluster.Name)
	if cluster.Config.RunsPlugin() {
		member.passedOver = "its Secret gets a token from a command, which doctor never runs; use --context or --all-contexts"
		return member
	}
	record, err := argocd.RecordOf(secret)
	if member.err = err; err != nil {
		return member
	}
	if record != nil {
		cluster.Config = cluster.Config.WithRoute(record.Undo(cluster.Config.Route()))
	} else {
		cluster.Config = cluster.Config.WithRoute(withoutHandMadeRoute(cluster.Config.Route()))
	}
	member.config, member.err = cluster.RESTConfig()
	return member
}

// withoutHandMadeRoute undoes a route to Breakwater that came from Git, and so has no record. It
// shows in a proxy together with a serverName that is a Service's, and not the API server's own.
func withoutHandMadeRoute(route argocd.Route) argocd.Route {
	labels := strings.Split(route.ServerName, ".")
	if route.ProxyURL == "" || len(labels) < 3 || labels[2] != "svc" || labels[0] == "kubernetes" {
		return route
	}
	// A single CA must be Breakwater's, so the cluster's certificate is a public one.
	if strings.Count(route.CAData, "BEGIN CERTIFICATE") == 1 {
		return argocd.Route{}
	}
	return argocd.Route{CAData: route.CAData}
}
