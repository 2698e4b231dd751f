package connect

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
)

// These are the parts of Argo CD that talk to managed clusters, as its
// manifests, its chart and its operator all label them.
const (
	componentLabel      = "app.kubernetes.io/component"
	controllerComponent = "application-controller"
	workloadSelector    = "app.kubernetes.io/part-of=argocd," + componentLabel + " in (" + controllerComponent + ",server)"
)

// workload is a StatefulSet or a Deployment.
type workload struct {
	kind string
	metav1.ObjectMeta
	template  corev1.PodTemplateSpec
	rolledOut bool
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
		found = append(found, workload{"StatefulSet", set.ObjectMeta, set.Spec.Template, setRolledOut(set)})
	}
	for _, deployment := range deployments.Items {
		found = append(found, workload{"Deployment", deployment.ObjectMeta, deployment.Spec.Template, deploymentRolledOut(deployment)})
	}
	return found, nil
}

func setRolledOut(set appsv1.StatefulSet) bool {
	want, status := ptr.Deref(set.Spec.Replicas, 1), set.Status
	return status.ObservedGeneration >= set.Generation && status.UpdatedReplicas == want && status.ReadyReplicas == want
}

func deploymentRolledOut(deployment appsv1.Deployment) bool {
	want, status := ptr.Deref(deployment.Spec.Replicas, 1), deployment.Status
	return status.ObservedGeneration >= deployment.Generation &&
		status.Replicas == want && status.UpdatedReplicas == want && status.ReadyReplicas == want
}

func (a *ArgoCD) patch(ctx context.Context, w workload, patch []byte) (err error) {
	options := metav1.PatchOptions{FieldManager: fieldManager}
	if w.kind == "StatefulSet" {
		_, err = a.client.AppsV1().StatefulSets(a.namespace).Patch(ctx, w.Name, types.StrategicMergePatchType, patch, options)
	} else {
		_, err = a.client.AppsV1().Deployments(a.namespace).Patch(ctx, w.Name, types.StrategicMergePatchType, patch, options)
	}
	return err
}

// awaitRollout waits until every pod runs with the mount of the given bundle.
func (a *ArgoCD) awaitRollout(ctx context.Context, digest string) error {
	var waitingFor string
	err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		workloads, err := a.workloads(ctx)
		if err != nil {
			return false, err
		}
		for _, w := range workloads {
			if w.template.Annotations[digestAnnotation] != digest {
				return false, fmt.Errorf("another tool took the mount out of %s again: give it the patch from -o yaml", w)
			}
			if !w.rolledOut {
				waitingFor = w.String()
				return false, nil
			}
		}
		return true, nil
	})
	if err != nil && ctx.Err() != nil && waitingFor != "" {
		return fmt.Errorf("%s has not restarted yet; see its pods, or use --timeout or --wait=false", waitingFor)
	}
	return err
}
