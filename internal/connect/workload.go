package connect

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// These are the parts of Argo CD that talk to managed clusters, as its
// manifests, its chart and its operator all label them.
const (
	componentLabel      = "app.kubernetes.io/component"
	controllerComponent = "application-controller"
	workloadSelector    = "app.kubernetes.io/part-of=argocd," + componentLabel + " in (" + controllerComponent + ",server)"
)

const statefulSet = "StatefulSet"

// workload is a StatefulSet or a Deployment.
type workload struct {
	kind string
	metav1.ObjectMeta
	template corev1.PodTemplateSpec
	selector *metav1.LabelSelector
	replicas int32
	// observed says that the status is about this template. The other two are about all of its pods.
	observed, updated, ready bool
	// wanted is the marks that its pods are to have once a plan has been applied.
	wanted marks
}

func (w workload) String() string { return fmt.Sprintf("%s %s/%s", w.kind, w.Namespace, w.Name) }

func (a *ArgoCD) errNotFound() error {
	return fmt.Errorf("found no Argo CD in the namespace %q: check --namespace and --context", a.namespace)
}

func (a *ArgoCD) workloads(ctx context.Context) ([]workload, error) {
	options := metav1.ListOptions{LabelSelector: workloadSelector}
	sets, err := a.client.AppsV1().StatefulSets(a.namespace).List(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("finding Argo CD's pods: %w", err)
	}
	deployments, err := a.client.AppsV1().Deployments(a.namespace).List(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("finding Argo CD's pods: %w", err)
	}
	var found []workload
	for _, set := range sets.Items {
		w, status := workload{kind: statefulSet, ObjectMeta: set.ObjectMeta, template: set.Spec.Template, selector: set.Spec.Selector}, set.Status
		w.replicas, w.observed = ptr.Deref(set.Spec.Replicas, 1), status.ObservedGeneration >= set.Generation
		w.updated, w.ready = status.UpdatedReplicas == w.replicas, status.ReadyReplicas == w.replicas
		found = append(found, w)
	}
	for _, d := range deployments.Items {
		found = append(found, deploymentWorkload(d))
	}
	return found, nil
}

func deploymentWorkload(d appsv1.Deployment) workload {
	w, status := workload{kind: "Deployment", ObjectMeta: d.ObjectMeta, template: d.Spec.Template, selector: d.Spec.Selector}, d.Status
	w.replicas, w.observed = ptr.Deref(d.Spec.Replicas, 1), status.ObservedGeneration >= d.Generation
	w.updated, w.ready = status.Replicas == w.replicas && status.UpdatedReplicas == w.replicas, status.ReadyReplicas == w.replicas
	return w
}

func (w workload) rolledOut() bool { return w.observed && w.updated && w.ready }

func (a *installation) patch(ctx context.Context, w workload, patch []byte) (err error) {
	options := metav1.PatchOptions{FieldManager: fieldManager}
	if w.kind == statefulSet {
		_, err = a.client.AppsV1().StatefulSets(a.namespace).Patch(ctx, w.Name, types.StrategicMergePatchType, patch, options)
	} else {
		_, err = a.client.AppsV1().Deployments(a.namespace).Patch(ctx, w.Name, types.StrategicMergePatchType, patch, options)
	}
	return err
}

func (w workload) isController() bool { return w.Labels[componentLabel] == controllerComponent }

// mainContainer is Argo CD's own. A sidecar must not be handed a token that it did not have.
func mainContainer(pod corev1.PodSpec) corev1.Container {
	return pod.Containers[max(0, slices.IndexFunc(pod.Containers, func(c corev1.Container) bool {
		return slices.Contains([]string{controllerComponent, "server"}, strings.TrimPrefix(c.Name, "argocd-"))
	}))]
}

// controller returns the application controller's workload. Argo CD's manifests for
// dynamic sharding keep a StatefulSet with no replicas beside the Deployment that runs.
func (a *ArgoCD) controller(workloads []workload) (workload, error) {
	at := slices.IndexFunc(workloads, func(w workload) bool { return w.isController() && w.replicas > 0 })
	if at < 0 {
		at = slices.IndexFunc(workloads, workload.isController)
	}
	if at < 0 {
		return workload{}, a.errNotFound()
	}
	return workloads[at], nil
}

// pods returns those of a workload that have not ended.
func (a *ArgoCD) pods(ctx context.Context, w workload) ([]corev1.Pod, error) {
	list, err := a.client.CoreV1().Pods(a.namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(w.selector)})
	if err != nil {
		return nil, fmt.Errorf("reading the pods of %s: %w", w, err)
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	}), nil
}
