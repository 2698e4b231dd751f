package argocd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// These are the parts of Argo CD that talk to managed clusters, as its
// manifests, its chart and its operator all label them.
const (
	controllerComponent = "application-controller"
	workloadSelector    = "app.kubernetes.io/part-of=argocd," + connect.ComponentLabel + " in (" + controllerComponent + ",server)"
)

// atOnce is how many clusters are checked, or Applications refreshed, at a time.
const atOnce = 8

// ArgoCD is one installation of Argo CD.
type ArgoCD struct{ connect.Agent }

func (a *ArgoCD) argo() argocd.Installation {
	return argocd.Installation{Client: a.Client, Namespace: a.Namespace}
}

func (a *ArgoCD) errNotFound() error {
	return fmt.Errorf("found no Argo CD in the namespace %q: check --namespace and --context", a.Namespace)
}

// isAbsent reports whether the namespace has neither a cluster Secret nor a workload of Argo CD.
func isAbsent(all []argocd.ManagedCluster, workloads []connect.Workload) bool {
	return len(all) == 1 && len(all[0].Secrets) == 0 && len(workloads) == 0
}

func (a *ArgoCD) workloads(ctx context.Context) ([]connect.Workload, error) {
	return a.Workloads(ctx, workloadSelector, connect.StatefulSet, connect.Deployment)
}

func isController(w connect.Workload) bool {
	return w.Labels[connect.ComponentLabel] == controllerComponent
}

// mainContainer is Argo CD's own. A sidecar must not be handed a token that it did not have.
func mainContainer(pod corev1.PodSpec) corev1.Container {
	return pod.Containers[max(0, slices.IndexFunc(pod.Containers, func(c corev1.Container) bool {
		return slices.Contains([]string{controllerComponent, "server"}, strings.TrimPrefix(c.Name, "argocd-"))
	}))]
}

// controller returns the application controller's workload. Argo CD's manifests for
// dynamic sharding keep a StatefulSet with no replicas beside the Deployment that runs.
func (a *ArgoCD) controller(workloads []connect.Workload) (connect.Workload, error) {
	controllers := slices.DeleteFunc(slices.Clone(workloads), func(w connect.Workload) bool { return !isController(w) })
	if len(controllers) == 0 {
		return connect.Workload{}, a.errNotFound()
	}
	return slices.MaxFunc(controllers, func(a, b connect.Workload) int { return cmp.Compare(a.Spec.Replicas, b.Spec.Replicas) }), nil
}

// pods returns those of a workload that have not ended.
func (a *ArgoCD) pods(ctx context.Context, w connect.Workload) ([]corev1.Pod, error) {
	list, err := a.Client.CoreV1().Pods(a.Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: metav1.FormatLabelSelector(w.Spec.Selector), FieldSelector: "status.phase!=Failed,status.phase!=Succeeded",
	})
	if err != nil {
		return nil, fmt.Errorf("reading the pods of %s: %w", w, err)
	}
	return list.Items, nil
}
