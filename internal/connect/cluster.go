// Package connect points Argo CD at the front, and back.
//
// It changes how Argo CD reaches a cluster and never the cluster's address, by
// which Applications, projects and sync accounts are all matched. What undoes a
// change is kept on the changed object, so the way back needs neither Breakwater
// nor the machine that made the change. Nothing here uses discovery or OpenAPI,
// since those are what is broken.
package connect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const (
	// InCluster is Argo CD's address for the cluster in which it runs.
	InCluster     = "https://kubernetes.default.svc"
	inClusterName = "in-cluster"

	secretTypeLabel = "argocd.argoproj.io/secret-type"
	fieldManager    = "breakwater-connect"
)

// ArgoCD is one installation of Argo CD.
type ArgoCD struct {
	config    *rest.Config
	client    kubernetes.Interface
	dynamic   dynamic.Interface
	namespace string
}

// NewArgoCD returns the installation in a namespace of the given cluster.
func NewArgoCD(config *rest.Config, namespace string) (*ArgoCD, error) {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	dynamicClient, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &ArgoCD{config: config, client: client, dynamic: dynamicClient, namespace: namespace}, nil
}

// Cluster is a cluster as Argo CD knows it.
type Cluster struct {
	Server string
	// Project-scoped clusters have a Secret for each project. The cluster in
	// which Argo CD runs may have none.
	secrets []corev1.Secret
}

func (c Cluster) isLocal() bool { return c.Server == InCluster }

func serverOf(secret corev1.Secret) string {
	return strings.TrimRight(string(secret.Data["server"]), "/")
}

func (a *ArgoCD) clusterSecrets(ctx context.Context) ([]corev1.Secret, error) {
	list, err := a.client.CoreV1().Secrets(a.namespace).List(ctx, metav1.ListOptions{LabelSelector: secretTypeLabel + "=cluster"})
	if err != nil {
		return nil, fmt.Errorf("reading Argo CD's clusters: %w", err)
	}
	return list.Items, nil
}

// FindCluster looks a cluster up by its name in Argo CD, its address or its Secret's name.
func (a *ArgoCD) FindCluster(ctx context.Context, wanted string) (Cluster, error) {
	secrets, err := a.clusterSecrets(ctx)
	if err != nil {
		return Cluster{}, err
	}
	wanted = strings.TrimRight(wanted, "/")
	var servers []string
	known := []string{inClusterName}
	for _, secret := range secrets {
		name, server := string(secret.Data["name"]), serverOf(secret)
		known = append(known, cmp.Or(name, server))
		if slices.Contains([]string{name, server, secret.Name}, wanted) && !slices.Contains(servers, server) {
			servers = append(servers, server)
		}
	}
	if len(servers) == 0 && (wanted == inClusterName || wanted == InCluster) {
		servers = []string{InCluster}
	}
	switch len(servers) {
	case 0:
		slices.Sort(known)
		return Cluster{}, fmt.Errorf("no cluster %q in the Argo CD of namespace %q, which has %q", wanted, a.namespace, slices.Compact(known))
	case 1:
		others := func(secret corev1.Secret) bool { return serverOf(secret) != servers[0] }
		return Cluster{Server: servers[0], secrets: slices.DeleteFunc(secrets, others)}, nil
	default:
		return Cluster{}, fmt.Errorf("%q names several clusters: give --cluster one of %q", wanted, servers)
	}
}
