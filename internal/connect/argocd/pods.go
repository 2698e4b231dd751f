package argocd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

const mayUndo = "the %s belongs to %s, which may undo this: make the change in its source too (see -o yaml)"

// podChange is what is to become of Argo CD's pods. The zero value leaves them as they are.
type podChange struct {
	// trust is a CA to mount beside the cluster's own. With controllerOnly, the server does not need it.
	trust          []byte
	controllerOnly bool
	unmount        bool
	// proxy is the controller's route. One with no servers is taken out.
	proxy *proxyRecord
	// whole patches what is in place too.
	whole bool
}

// marks are the parts of a pod or its template that connect sets. Comparing them shows whether a pod has restarted.
type marks struct {
	mounted       bool
	bundle, proxy string
}

func marksOf(pod corev1.PodTemplateSpec) marks {
	return marks{
		mounted: slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == bundleName }),
		bundle:  pod.Annotations[digestAnnotation],
		proxy:   pod.Annotations[proxyAnnotation],
	}
}

// podPatch is a patch, with the marks of the patched template.
type podPatch struct {
	*connect.Patch
	result marks
}

// podSteps returns the steps that make a change, and the marks that the pods of each workload are then to have.
func (p *planner) podSteps(ctx context.Context, change podChange) (steps []connect.Step, planned map[types.UID]marks, err error) {
	var noProxy string
	if change.trust != nil {
		if len(p.workloads) == 0 {
			return nil, nil, p.errNotFound()
		}
		steps, err = p.bundleSteps(ctx, string(change.trust), change.whole)
	}
	if err == nil && change.proxy != nil {
		noProxy, err = p.completeProxy(ctx, change.proxy)
	}
	if err != nil {
		return nil, nil, err
	}
	planned = map[types.UID]marks{}
	var operator *metav1.OwnerReference
	forOperator := map[string]*connect.Patch{}
	for _, w := range p.workloads {
		patch := podPatch{connect.NewPatch(mainContainer(w.Spec.Template.Spec).Name), marksOf(w.Spec.Template)}
		if change.trust != nil && (isController(w) || !change.controllerOnly || patch.result.mounted) {
			if err := patch.mount(w, change.trust); err != nil {
				return nil, nil, err
			}
		} else if change.unmount && patch.result.mounted {
			patch.unmount()
		}
		if change.proxy != nil && isController(w) {
			patch.route(change.proxy, noProxy)
		}
		planned[w.UID] = patch.result
		if len(patch.Details) == 0 || patch.result == marksOf(w.Spec.Template) && !change.whole {
			continue
		}
		if owner := operatorOf(&w); owner != nil {
			operator, forOperator[strings.TrimPrefix(w.Labels[connect.ComponentLabel], "application-")] = owner, patch.Patch
		} else {
			steps = append(steps, p.PatchStep(w, patch.Patch))
			if owner := argocd.OwnerOf(&w); owner != "" && !change.whole {
				p.plan.Warn(mayUndo, w, owner)
			}
		}
		if patch.result.proxy != "" && change.proxy != nil {
			p.plan.Warn("this Argo CD has no proxyUrl, so its controller gets HTTPS_PROXY, and Breakwater refuses all that is neither connected nor in NO_PROXY. " +
				"Run connect again after you add a cluster, and name with --no-proxy what a credential plugin of your own calls")
		}
	}
	if operator != nil {
		s, err := p.operatorStep(ctx, operator, forOperator, change.whole)
		return append(steps, s), planned, err
	}
	return steps, planned, nil
}

// waitStep waits until every pod has the marks that were planned for it, and with untilReady, until all are ready.
func (a *ArgoCD) waitStep(planned map[types.UID]marks, untilReady bool) connect.Step {
	deleted := sets.New[string]()
	s := connect.WaitStep("Argo CD", func(ctx context.Context) (string, error) { return a.advance(ctx, planned, untilReady, deleted) })
	s.Details = []string{"an old pod that is not ready is deleted, since a StatefulSet would never replace it"}
	return s
}

// advance looks at each workload once, and names one that is still to restart.
func (a *ArgoCD) advance(ctx context.Context, planned map[types.UID]marks, untilReady bool, deleted sets.Set[string]) (behind string, err error) {
	workloads, err := a.readWorkloads(ctx)
	if err != nil {
		return "", err
	}
	for _, w := range workloads {
		wanted, found := planned[w.UID]
		if !found {
			continue
		}
		if marksOf(w.Spec.Template) != wanted && operatorOf(&w) != nil {
			behind = w.String()
			continue
		} else if marksOf(w.Spec.Template) != wanted {
			return "", fmt.Errorf("%s has undone the change to %s: make it in that tool's source (see -o yaml), or keep a route out with disconnect --hold", cmp.Or(argocd.OwnerOf(&w), "another tool"), w)
		}
		outdated, err := a.outdatedPods(ctx, w)
		// The status alone can say that all pods are ready. It cannot say that none still needs the ConfigMap.
		if err != nil && (!untilReady || !apierrors.IsForbidden(err)) {
			return "", err
		}
		if err := a.replaceStuck(ctx, w, outdated, deleted); err != nil {
			return "", err
		}
		if untilReady && wanted != (marks{}) && !w.RolledOut() || len(outdated) > 0 {
			behind = w.String()
		}
	}
	return behind, nil
}

func (a *ArgoCD) outdatedPods(ctx context.Context, w connect.Workload) ([]corev1.Pod, error) {
	pods, err := a.pods(ctx, w)
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		return marksOf(corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}) == marksOf(w.Spec.Template)
	}), err
}

// hasOutdatedPods finds a run that was cut short after its patches.
func (a *ArgoCD) hasOutdatedPods(ctx context.Context, workloads []connect.Workload) bool {
	return slices.ContainsFunc(workloads, func(w connect.Workload) bool {
		outdated, _ := a.outdatedPods(ctx, w) // With nothing else to undo, this is no reason to fail.
		return len(outdated) > 0
	})
}

// replaceStuck deletes the pods that hold a StatefulSet's rollout up. A controller that cannot reach
// Breakwater is such a pod. Each goes only once, since under a partition it comes back as it was.
func (a *ArgoCD) replaceStuck(ctx context.Context, w connect.Workload, outdated []corev1.Pod, deleted sets.Set[string]) error {
	if w.Kind != connect.StatefulSet || !w.Observed() {
		return nil
	}
	var failures []error
	for _, pod := range outdated {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
			return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
		})
		if ready || pod.DeletionTimestamp != nil || deleted.Has(pod.Name) {
			continue
		}
		deleted.Insert(pod.Name)
		err := a.Client.CoreV1().Pods(a.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			failures = append(failures, fmt.Errorf("the pod %s is not ready, and %s will not replace it until it is deleted: %w", pod.Name, w, err))
		}
	}
	return errors.Join(failures...)
}
