package examine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/survey"
)

const usualNamespace = "argocd"

// Search says which Argo CD to look for, and which of its clusters.
type Search struct {
	Kubeconfig Kubeconfig
	// Namespace is empty if Argo CD is to be found.
	Namespace string
	Selection argocd.Selection
	// OnlyOwn leaves out all but the kubeconfig's cluster, and says why.
	OnlyOwn string
}

// Asked reports whether the user has named an Argo CD or its clusters. Then what cannot be read is an error, and not a note.
func (s Search) Asked() bool { return s.Namespace != "" || !s.Selection.IsAll() }

// Fleet is what a Search has found.
type Fleet struct {
	// Namespace is empty if no Argo CD was found. Clusters then has the kubeconfig's alone.
	Namespace string
	Clusters  []Cluster
	// Whole says that Clusters has all of Argo CD's.
	Whole bool
	// Applications has those of the other clusters too. It is nil if they could not be read.
	Applications []diagnose.Application
	// Homeless are those whose destination is none of Argo CD's clusters.
	Homeless []diagnose.Application
	// Settings is the data of argocd-cm.
	Settings map[string]string
	// Notes say what is left out, and why.
	Notes []string
}

// Subject says what the fleet is, in a report.
func (f *Fleet) Subject() string {
	count := 0
	for _, cluster := range f.Clusters {
		count += len(cluster.Applications)
	}
	return fmt.Sprintf("%s of the Argo CD in %s, with %s", diagnose.Counted(len(f.Clusters), "cluster"), f.Namespace, diagnose.Counted(count, "Application"))
}

// Find reads Argo CD's settings, clusters and Applications from the kubeconfig's cluster.
func Find(ctx context.Context, search Search) (*Fleet, error) {
	own := search.Kubeconfig.Cluster()
	if own.Err != nil {
		return nil, own.Err
	}
	config := rest.CopyConfig(own.Config)
	config.QPS, config.WarningHandlerWithContext = -1, rest.NoWarnings{} // Its requests come one at a time.
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	f := &finder{Search: search, own: own, argo: argocd.Installation{Client: client, Namespace: search.Namespace}, routes: argocd.Routes{Client: client}}
	f.contexts = sync.OnceValue(func() []Cluster {
		contexts, _ := search.Kubeconfig.AllContexts() // A pod's service account has none.
		return contexts
	})
	if search.Namespace == "" {
		f.argo.Namespace, err = f.findNamespace(ctx)
	}
	if err == nil {
		err = f.read(ctx)
	}
	if err != nil && !search.Asked() {
		return &Fleet{Clusters: []Cluster{own}, Notes: []string{"No Application and no other cluster is examined: " + err.Error()}}, nil
	}
	return &f.fleet, err
}

type finder struct {
	Search
	own      Cluster
	argo     argocd.Installation
	routes   argocd.Routes
	contexts func() []Cluster
	fleet    Fleet
}

func (f *finder) note(format string, args ...any) {
	f.fleet.Notes = append(f.fleet.Notes, fmt.Sprintf(format, args...))
}

func (f *finder) findNamespace(ctx context.Context) (string, error) {
	found, err := argocd.Find(ctx, f.argo.Client)
	switch {
	case err != nil:
		// The right to read one namespace may do.
		if _, getErr := f.argo.Client.CoreV1().ConfigMaps(usualNamespace).Get(ctx, argocd.SettingsName, metav1.GetOptions{}); getErr != nil {
			return "", fmt.Errorf("name Argo CD's namespace with -n, since this fails: %w", err)
		}
		return usualNamespace, nil
	case len(found) == 0:
		return "", errors.New("no Argo CD runs in this cluster")
	case len(found) == 1:
		return found[0], nil
	case !slices.Contains(found, usualNamespace):
		return "", fmt.Errorf("an Argo CD runs in each of %s; choose one with -n", strings.Join(found, ", "))
	}
	f.note("An Argo CD runs in each of %s. Only that in %s is examined; choose another with -n.", strings.Join(found, ", "), usualNamespace)
	return usualNamespace, nil
}

func (f *finder) read(ctx context.Context) error {
	f.fleet.Namespace = f.argo.Namespace
	settings, settingsErr := f.argo.Client.CoreV1().ConfigMaps(f.argo.Namespace).Get(ctx, argocd.SettingsName, metav1.GetOptions{})
	if settingsErr != nil && !apierrors.IsNotFound(settingsErr) {
		return fmt.Errorf("cannot read which kinds Argo CD lists: %w", settingsErr)
	}
	f.fleet.Settings = settings.Data
	agent, err := survey.AgentOf(settings.Data)
	if err != nil {
		return err
	}
	all, clustersErr := f.argo.Clusters(ctx)
	switch {
	case clustersErr != nil && f.Asked():
		return clustersErr
	case clustersErr != nil:
		f.note("Argo CD's other clusters are not examined: %v", clustersErr)
		all = []argocd.ManagedCluster{{Name: argocd.InClusterName, Server: argocd.InCluster}}
	case settingsErr != nil && len(all) == 1 && len(all[0].Secrets) == 0:
		return fmt.Errorf("no Secret in the namespace %s matches %s, and it has no %s: check -n", f.argo.Namespace, argocd.Selector, argocd.SettingsName)
	}
	chosen, err := f.choose(all, settingsErr == nil && settings.Data["cluster.inClusterEnabled"] != "false")
	if err != nil {
		return err
	}
	if len(chosen) == 0 {
		return fmt.Errorf("the Argo CD in %s has no cluster", f.argo.Namespace)
	}
	f.fleet.Whole = clustersErr == nil && f.Selection.IsAll() && f.OnlyOwn == ""
	byServer := f.readApplications(ctx, all)
	for _, managed := range chosen {
		cluster := f.clusterOf(ctx, managed, agent)
		cluster.Applications, cluster.unasked = byServer[managed.Server], !f.Asked()
		f.fleet.Clusters = append(f.fleet.Clusters, cluster)
	}
	if f.fleet.Whole {
		f.fleet.Homeless = byServer[""]
	}
	return nil
}

// choose keeps the kubeconfig's own cluster in a plain run, even if Argo CD does not deploy to it.
func (f *finder) choose(all []argocd.ManagedCluster, deploysLocally bool) ([]argocd.ManagedCluster, error) {
	if f.OnlyOwn != "" && len(all) > 1 {
		f.note("Argo CD's other clusters are not examined, %s. Add -n %s for those.", f.OnlyOwn, f.argo.Namespace)
	}
	chosen, err := f.argo.Choose(all, f.Selection)
	return slices.DeleteFunc(chosen, func(c argocd.ManagedCluster) bool {
		if !c.IsLocal() {
			return f.OnlyOwn != ""
		}
		return f.Namespace != "" && f.Selection.IsAll() && len(c.Secrets) == 0 && !deploysLocally
	}), err
}

func (f *finder) clusterOf(ctx context.Context, managed argocd.ManagedCluster, agent survey.Agent) Cluster {
	cluster := f.own
	cluster.Name, cluster.Agent = managed.Name, agent
	if cluster.Agent.Server = managed.Server; len(managed.Secrets) == 0 {
		return cluster
	}
	secret := &managed.Secrets[0]
	cluster.Agent.Scope = survey.ScopeOf(secret)
	cluster.Source = diagnose.Object{Kind: "Secret", Namespace: secret.Namespace, Name: secret.Name, Owner: diagnose.OwnerOf(secret)}
	parsed, parseErr := argocd.Parse(secret)
	direct, via, routeErr := f.routes.Direct(ctx, secret)
	if cluster.Connected = via != nil; managed.IsLocal() {
		cluster.Err = parseErr
		return cluster
	}
	same := slices.IndexFunc(f.contexts(), func(c Cluster) bool { return c.Err == nil && strings.TrimRight(c.Config.Host, "/") == managed.Server })
	// With no such context a pasted remedy fails, and so cannot change the wrong cluster.
	cluster.KubectlFlags = Kubeconfig{f.Kubeconfig.Path, managed.Name}.KubectlFlags()
	if same >= 0 {
		cluster.KubectlFlags = f.contexts()[same].KubectlFlags
	}
	switch {
	case parsed.Config.RunsPlugin() && same >= 0:
		cluster.Config = f.contexts()[same].Config
	case parsed.Config.RunsPlugin():
		cluster.PassedOver = "its Secret gets a token from a command, which is never run, and no context in your kubeconfig has its server"
	default:
		parsed.Config = parsed.Config.WithRoute(direct)
		config, err := parsed.RESTConfig()
		cluster.Config, cluster.AsAgent, cluster.Err = config, true, cmp.Or(parseErr, routeErr, err)
	}
	return cluster
}
