package connect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/argocd"
)

const (
	fieldManager = "breakwater-connect"
	// atOnce is how many clusters are checked, or Applications refreshed, at a time.
	atOnce = 8
)

// ArgoCD is one installation of Argo CD.
type ArgoCD struct {
	installation
	dynamic dynamic.Interface
}

// NewArgoCD returns the installation in a namespace of the given cluster.
func NewArgoCD(config *rest.Config, namespace string) (*ArgoCD, error) {
	found, err := newInstallation(config, namespace)
	if err != nil {
		return nil, err
	}
	dynamicClient, err := dynamic.NewForConfig(found.config)
	if err != nil {
		return nil, err
	}
	return &ArgoCD{installation: found, dynamic: dynamicClient}, nil
}

// Cluster is a cluster as Argo CD knows it.
type Cluster struct {
	Name, Server string
	// Project-scoped clusters have a Secret for each project. The cluster in
	// which Argo CD runs may have none.
	secrets []corev1.Secret
}

func (c Cluster) isLocal() bool { return c.Server == argocd.InCluster }

// isCalled reports whether wanted is the cluster's name in Argo CD, its address or its Secret's name.
func (c Cluster) isCalled(wanted string) bool {
	return wanted == c.Server || wanted == c.Name || slices.ContainsFunc(c.secrets, func(secret corev1.Secret) bool {
		return wanted == secret.Name || wanted == string(secret.Data["name"])
	})
}

// clusters returns all that Argo CD has, by name. Its own is always among them.
func (a *ArgoCD) clusters(ctx context.Context) ([]Cluster, error) {
	list, err := a.client.CoreV1().Secrets(a.namespace).List(ctx, metav1.ListOptions{LabelSelector: argocd.Selector})
	if err != nil {
		return nil, fmt.Errorf("reading Argo CD's clusters: %w", err)
	}
	var all []Cluster
	for _, secret := range list.Items {
		parsed, _ := argocd.Parse(&secret) // A bad config is reported for that cluster alone, when it is used.
		at := slices.IndexFunc(all, func(c Cluster) bool { return c.Server == parsed.Server })
		if at < 0 {
			at, all = len(all), append(all, Cluster{Name: parsed.Name, Server: parsed.Server})
		}
		all[at].secrets = append(all[at].secrets, secret)
	}
	if !slices.ContainsFunc(all, Cluster.isLocal) {
		all = append(all, Cluster{Name: argocd.InClusterName, Server: argocd.InCluster})
	}
	slices.SortFunc(all, func(a, b Cluster) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Server, b.Server)) })
	return all, nil
}

// Selection chooses clusters by name, or by the labels of their Secrets. The zero value chooses all.
type Selection struct {
	Names    []string
	Selector string
}

func (s Selection) isAll() bool { return len(s.Names) == 0 && s.Selector == "" }

func (a *ArgoCD) choose(all []Cluster, selection Selection) ([]Cluster, error) {
	if selection.Selector != "" {
		selector, err := labels.Parse(selection.Selector)
		if err != nil {
			return nil, fmt.Errorf("--selector: %w", err)
		}
		chosen := slices.DeleteFunc(slices.Clone(all), func(c Cluster) bool {
			return !slices.ContainsFunc(c.secrets, func(secret corev1.Secret) bool { return selector.Matches(labels.Set(secret.Labels)) })
		})
		if len(chosen) == 0 {
			return nil, fmt.Errorf("no cluster Secret in the namespace %q has the labels %q", a.namespace, selection.Selector)
		}
		return chosen, nil
	}
	var servers []string
	for _, name := range selection.Names {
		server, err := a.serverCalled(all, strings.TrimRight(name, "/"))
		if err != nil {
			return nil, err
		}
		servers = append(servers, server)
	}
	return slices.DeleteFunc(slices.Clone(all), func(c Cluster) bool { return !selection.isAll() && !slices.Contains(servers, c.Server) }), nil
}

func (a *ArgoCD) serverCalled(all []Cluster, wanted string) (string, error) {
	var servers, known []string
	for _, cluster := range all {
		known = append(known, cluster.Name)
		if len(cluster.secrets) > 0 && cluster.isCalled(wanted) {
			servers = append(servers, cluster.Server)
		}
	}
	switch {
	case len(servers) == 1:
		return servers[0], nil
	case len(servers) > 1:
		return "", fmt.Errorf("%q names several clusters: give --cluster one of %q", wanted, servers)
	case wanted == argocd.InClusterName || wanted == argocd.InCluster:
		return argocd.InCluster, nil
	}
	return "", fmt.Errorf("no cluster %q in the Argo CD of namespace %q, which has %q", wanted, a.namespace, known)
}
