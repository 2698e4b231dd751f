package argocd

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/util/retry"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// The Argo CD operator, and so OpenShift GitOps, reverts edits to the workloads. It builds them from
// an ArgoCD resource, whose sections for the controller and the server take all that connect adds.

// operatorOf returns the ArgoCD resource that owns an object, or nil.
func operatorOf(object metav1.Object) *metav1.OwnerReference {
	if owner := metav1.GetControllerOf(object); owner != nil && owner.Kind == "ArgoCD" && strings.HasPrefix(owner.APIVersion, "argoproj.io/") {
		return owner
	}
	return nil
}

// ownerOf names the tool that would undo a change to a Secret's config. The operator keeps only the namespaces in its own.
func ownerOf(secret *corev1.Secret) string {
	if operatorOf(secret) != nil {
		return ""
	}
	return argocd.OwnerOf(secret)
}

// operatorSection is spec.controller or spec.server. In a merge patch, each list replaces the whole list, and null removes it.
type operatorSection struct {
	Annotations map[string]*string `json:"annotations"`
	Volumes     []json.RawMessage  `json:"volumes"`
	Mounts      []json.RawMessage  `json:"volumeMounts"`
	Env         []json.RawMessage  `json:"env"`
}

// with returns the section as a merge patch that has the same effect as the patch of a pod template.
func (s operatorSection) with(patch *connect.Patch) (operatorSection, error) {
	pod := connect.NewPatch(patch.Spec.Containers[0].Name)
	container := &pod.Spec.Containers[0]
	pod.Spec.Volumes, container.Mounts, container.Env = s.Volumes, s.Mounts, s.Env
	merged, err := strategicpatch.StrategicMergePatch(connect.JSON(pod), connect.JSON(patch), corev1.PodTemplateSpec{})
	if *pod = (connect.Patch{}); err == nil {
		err = json.Unmarshal(merged, pod)
	}
	return operatorSection{patch.Metadata.Annotations, orNil(pod.Spec.Volumes), orNil(container.Mounts), orNil(container.Env)}, err
}

// orNil also drops the deletions that a strategic merge leaves in a list that was absent.
func orNil(items []json.RawMessage) []json.RawMessage {
	items = slices.DeleteFunc(items, func(item json.RawMessage) bool { return bytes.Contains(item, []byte(`"$patch":"delete"`)) })
	if len(items) == 0 {
		return nil
	}
	return items
}

// operatorStep makes the patches in the ArgoCD resource. They are by the name of their section.
func (p *planner) operatorStep(ctx context.Context, owner *metav1.OwnerReference, patches map[string]*connect.Patch, whole bool) (connect.Step, error) {
	name, address := "ArgoCD "+p.Namespace+"/"+owner.Name, path.Join("/apis/argoproj.io/v1beta1/namespaces", p.Namespace, "argocds", owner.Name)
	var live struct {
		Metadata metav1.ObjectMeta
		Spec     struct{ Controller, Server operatorSection }
	}
	// mergePatch reads the resource anew. With pinned, the patch fails if that has changed since.
	mergePatch := func(ctx context.Context, pinned bool) ([]byte, error) {
		live.Spec.Controller, live.Spec.Server = operatorSection{}, operatorSection{}
		if err := argocd.Read(ctx, p.Client.Discovery().RESTClient().Get().AbsPath(address), &live); err != nil {
			return nil, fmt.Errorf("reading the %s, whose operator would undo a change to its pods: %w", name, err)
		}
		sections := map[string]operatorSection{"controller": live.Spec.Controller, "server": live.Spec.Server}
		spec, meta := map[string]operatorSection{}, metav1.ObjectMeta{Namespace: p.Namespace, Name: owner.Name}
		for section, patch := range patches {
			changed, err := sections[section].with(patch)
			if err != nil {
				return nil, fmt.Errorf("changing spec.%s of the %s: %w", section, name, err)
			}
			spec[section] = changed
		}
		if pinned {
			meta.ResourceVersion = live.Metadata.ResourceVersion
		}
		return fmt.Appendf(nil, `{"apiVersion":"argoproj.io/v1beta1","kind":"ArgoCD","metadata":%s,"spec":%s}`, connect.JSON(meta), connect.JSON(spec)), nil
	}
	manifest, err := mergePatch(ctx, false)
	if source := argocd.OwnerOf(&live.Metadata); source != "" && !whole {
		p.plan.Warn(mayUndo, name, source)
	}
	s := connect.Step{Title: "Patch " + name + "; its operator restarts the pods", Manifest: manifest, Apply: func(ctx context.Context) error {
		return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			patch, err := mergePatch(ctx, true)
			if err != nil {
				return err
			}
			// An operator that is too old for these fields must refuse them, and not drop them.
			return p.Client.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath(address).
				Param("fieldManager", connect.FieldManager).Param("fieldValidation", metav1.FieldValidationStrict).Body(patch).Do(ctx).Error()
		})
	}}
	for _, section := range slices.Sorted(maps.Keys(patches)) {
		for _, detail := range patches[section].Details {
			s.Details = append(s.Details, section+": "+detail)
		}
	}
	return s, err
}
