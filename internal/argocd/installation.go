package argocd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
)

// SettingsName is the ConfigMap that every Argo CD has.
const SettingsName = "argocd-cm"

// Installation is the Argo CD in one namespace.
type Installation struct {
	Client    kubernetes.Interface
	Namespace string
}

// Find returns the namespaces that hold an Argo CD, in order. It needs the right to list ConfigMaps in all namespaces.
func Find(ctx context.Context, client kubernetes.Interface) (namespaces []string, err error) {
	list, err := client.CoreV1().ConfigMaps(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + SettingsName})
	if err != nil {
		return nil, fmt.Errorf("looking for Argo CD: %w", err)
	}
	for _, settings := range list.Items {
		namespaces = append(namespaces, settings.Namespace)
	}
	slices.Sort(namespaces)
	return namespaces, nil
}

// ManagedCluster is a cluster as Argo CD knows it.
type ManagedCluster struct {
	Name, Server string
	// A cluster that is scoped to projects has a Secret for each. The one in which Argo CD runs may have none.
	Secrets []corev1.Secret
}

// IsLocal reports whether this is the cluster in which Argo CD runs.
func (c ManagedCluster) IsLocal() bool { return c.Server == InCluster }

// isCalled reports whether wanted is the cluster's name in Argo CD, its address or its Secret's name.
func (c ManagedCluster) isCalled(wanted string) bool {
	return wanted == c.Server || wanted == c.Name || slices.ContainsFunc(c.Secrets, func(secret corev1.Secret) bool {
		return wanted == secret.Name || wanted == string(secret.Data["name"])
	})
}

// Clusters returns all that Argo CD has, by name. Its own is always among them.
func (i Installation) Clusters(ctx context.Context) ([]ManagedCluster, error) {
	list, err := i.Client.CoreV1().Secrets(i.Namespace).List(ctx, metav1.ListOptions{LabelSelector: Selector})
	if err != nil {
		return nil, fmt.Errorf("reading Argo CD's clusters: %w", err)
	}
	var all []ManagedCluster
	for _, secret := range list.Items {
		parsed, _ := Parse(&secret) // A bad config is reported for that cluster alone, when it is used.
		at := slices.IndexFunc(all, func(c ManagedCluster) bool { return c.Server == parsed.Server })
		if at < 0 {
			at, all = len(all), append(all, ManagedCluster{Name: parsed.Name, Server: parsed.Server})
		}
		all[at].Secrets = append(all[at].Secrets, secret)
	}
	if !slices.ContainsFunc(all, ManagedCluster.IsLocal) {
		all = append(all, ManagedCluster{Name: InClusterName, Server: InCluster})
	}
	slices.SortFunc(all, func(a, b ManagedCluster) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Server, b.Server))
	})
	return all, nil
}

// Selection chooses clusters by name, or by the labels of their Secrets. The zero value chooses all.
type Selection struct {
	Names    []string
	Selector string
}

// IsAll reports whether the selection is the zero value.
func (s Selection) IsAll() bool { return len(s.Names) == 0 && s.Selector == "" }

// Choose returns the selected clusters. A name or a selector that matches none is an error.
func (i Installation) Choose(all []ManagedCluster, selection Selection) ([]ManagedCluster, error) {
	if selection.Selector != "" {
		selector, err := labels.Parse(selection.Selector)
		if err != nil {
			return nil, fmt.Errorf("--selector: %w", err)
		}
		chosen := slices.DeleteFunc(slices.Clone(all), func(c ManagedCluster) bool {
			return !slices.ContainsFunc(c.Secrets, func(secret corev1.Secret) bool { return selector.Matches(labels.Set(secret.Labels)) })
		})
		if len(chosen) == 0 {
			return nil, fmt.Errorf("no cluster Secret in the namespace %q has the labels %q", i.Namespace, selection.Selector)
		}
		return chosen, nil
	}
	var servers []string
	for _, name := range selection.Names {
		server, err := i.serverCalled(all, strings.TrimRight(name, "/"))
		if err != nil {
			return nil, err
		}
		servers = append(servers, server)
	}
	return slices.DeleteFunc(slices.Clone(all), func(c ManagedCluster) bool { return !selection.IsAll() && !slices.Contains(servers, c.Server) }), nil
}

func (i Installation) serverCalled(all []ManagedCluster, wanted string) (string, error) {
	var servers, known []string
	for _, cluster := range all {
		known = append(known, cluster.Name)
		if len(cluster.Secrets) > 0 && cluster.isCalled(wanted) {
			servers = append(servers, cluster.Server)
		}
	}
	switch {
	case len(servers) == 1:
		return servers[0], nil
	case len(servers) > 1:
		return "", fmt.Errorf("%q names several clusters: give --cluster one of %q", wanted, servers)
	case wanted == InClusterName || wanted == InCluster:
		return InCluster, nil
	}
	return "", fmt.Errorf("no cluster %q in the Argo CD of namespace %q, which has %q", wanted, i.Namespace, known)
}
