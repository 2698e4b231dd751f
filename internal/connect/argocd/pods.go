package argocd

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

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

// marks are what tells a pod that has a change from one that lacks it.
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
func (a *ArgoCD) podSteps(ctx context.Context, plan *connect.Plan, workloads []connect.Workload, all []argocd.ManagedCluster, change podChange) (steps []connect.Step, planned map[types.UID]marks, err error) {
	var noProxy string
	if change.trust != nil {
		if len(workloads) == 0 {
			return nil, nil, a.errNotFound()
		}
		steps, err = a.bundleSteps(ctx, string(change.trust), change.whole)
	}
	if err == nil && change.proxy != nil {
		noProxy, err = a.completeProxy(ctx, workloads, all, change.proxy)
	}
	if err != nil {
		return nil, nil, err
	}
	planned = map[types.UID]marks{}
	var operator *metav1.OwnerReference
	forOperator := map[string]*connect.Patch{}
	for _, w := range workloads {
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
			steps = append(steps, a.PatchStep(w, patch.Patch))
			if owner := argocd.OwnerOf(&w); owner != "" && !change.whole {
				plan.Warn(mayUndo, w, owner)
			}
		}
		if patch.result.proxy != "" && change.proxy != nil {
			plan.Warn("this Argo CD has no proxyUrl, so its controller gets HTTPS_PROXY, and Breakwater refuses all that is neither connected nor in NO_PROXY. " +
				"Run connect again after you add a cluster, and name with --no-proxy what a credential plugin of your own calls")
		}
	}
	if operator != nil {
		s, err := a.operatorStep(ctx, plan, operator, forOperator, change.whole)
		return append(steps, s), planned, err
	}
	return steps, planned, nil
}
