package connect

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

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

// templatePatch is a strategic merge patch of a pod template, which kustomize takes as it is.
// All changes to a workload go into one, so that its pods restart once.
type templatePatch struct {
	Metadata struct {
		Annotations map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Volumes    []json.RawMessage `json:"volumes,omitempty"`
		Containers [1]struct {
			Name   string            `json:"name"`
			Mounts []json.RawMessage `json:"volumeMounts,omitempty"`
			Env    []json.RawMessage `json:"env,omitempty"`
		} `json:"containers"`
	} `json:"spec"`

	details []string
	// result is the marks of the patched template.
	result marks
}

func newTemplatePatch(w workload) *templatePatch {
	patch := &templatePatch{result: marksOf(w.template)}
	patch.Metadata.Annotations = map[string]*string{}
	patch.Spec.Containers[0].Name = mainContainer(w.template.Spec).Name
	return patch
}

func item[T corev1.Volume | corev1.VolumeMount | corev1.EnvVar](value T) json.RawMessage {
	encoded, _ := json.Marshal(value) // These types always encode.
	return encoded
}

func deletedItem(key, value string) json.RawMessage {
	return fmt.Appendf(nil, `{%q:%q,"$patch":"delete"}`, key, value)
}

// podSteps returns the steps that make a change, and notes in each workload the marks that its pods are to have.
func (a *ArgoCD) podSteps(ctx context.Context, plan *Plan, workloads []workload, all []Cluster, change podChange) (steps []step, err error) {
	var digest string
	if change.trust != nil {
		if len(workloads) == 0 {
			return nil, a.errNotFound()
		}
		if steps, digest, err = a.bundleSteps(ctx, change.trust, change.whole); err != nil {
			return nil, err
		}
	}
	var noProxy string
	if change.proxy != nil {
		if noProxy, err = a.completeProxy(ctx, workloads, all, change.proxy); err != nil {
			return nil, err
		}
	}
	for i, w := range workloads {
		patch := newTemplatePatch(w)
		if change.trust != nil && (w.isController() || !change.controllerOnly || patch.result.mounted) {
			err = patch.mount(w, digest)
		} else if change.unmount && patch.result.mounted {
			patch.unmount()
		}
		if err == nil && change.proxy != nil && w.isController() {
			err = patch.route(change.proxy, noProxy)
		}
		if err != nil {
			return nil, err
		}
		workloads[i].wanted = patch.result
		if len(patch.details) == 0 || patch.result == marksOf(w.template) && !change.whole {
			continue
		}
		template, err := json.Marshal(patch)
		if err != nil {
			return nil, err
		}
		manifest := fmt.Appendf(nil, `{"apiVersion":"apps/v1","kind":%q,"metadata":{"namespace":%q,"name":%q},"spec":{"template":%s}}`,
			w.kind, w.Namespace, w.Name, template)
		steps = append(steps, step{title: "Patch " + w.String() + "; its pods restart", details: patch.details, manifest: manifest,
			apply: func(ctx context.Context) error { return a.patch(ctx, w, manifest) }})
		if owner := ownerOf(w.ObjectMeta); owner != "" && !change.whole {
			plan.warn("the %s belongs to %s, which may undo this: make the change in its source too (see -o yaml)", w, owner)
		}
		if w.isController() && patch.result.proxy != "" && change.proxy != nil {
			plan.warn("this Argo CD has no proxyUrl, so its controller gets HTTPS_PROXY, and Breakwater refuses all that is neither connected nor in NO_PROXY. " +
				"Run connect again after you add a cluster, and name with --no-proxy what a credential plugin of your own calls")
		}
	}
	return steps, nil
}
