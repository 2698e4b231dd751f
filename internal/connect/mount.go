package connect

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/utils/ptr"
)

// For its own cluster Argo CD trusts one file, its service account's ca.crt. A
// mount over that file alone would vanish when the kubelet next swaps the
// folder's content, so the whole folder is projected again, with a bundle in the
// file's place.
const (
	accountPath = "/var/run/secrets/kubernetes.io/serviceaccount"
	// bundleName names both the ConfigMap and the volume.
	bundleName = "breakwater-ca-bundle"
	// Argo CD reads the bundle once, so a new one must restart it.
	digestAnnotation = "breakwater.dev/ca-bundle"
)

func (a *ArgoCD) planMount(ctx context.Context, frontCA []byte, options Options) ([]step, error) {
	workloads, err := a.workloads(ctx)
	if err != nil {
		return nil, err
	}
	if len(workloads) == 0 {
		return nil, a.errNotFound()
	}
	root, err := a.client.CoreV1().ConfigMaps(a.namespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's own CA, which Argo CD must go on trusting: %w", err)
	}
	bundle := withCA(root.Data[corev1.ServiceAccountRootCAKey], frontCA)
	digest := fmt.Sprintf("%.8x", sha256.Sum256([]byte(bundle)))
	steps, err := a.planBundle(ctx, bundle, options.Whole)
	if err != nil {
		return nil, err
	}
	var restarting bool
	for _, w := range workloads {
		mounted := w.template.Annotations[digestAnnotation] == digest && hasMount(w)
		restarting = restarting || !mounted || !w.rolledOut
		if mounted && !options.Whole {
			continue
		}
		patch, err := mountPatch(w, digest)
		if err != nil {
			return nil, err
		}
		steps = append(steps, a.planTemplate(w, patch, "mount the bundle as the service account's ca.crt; its pods restart"))
	}
	if options.Wait && restarting {
		steps = append(steps, step{title: "Wait for Argo CD's pods to restart", waits: true, apply: func(ctx context.Context) error {
			return a.awaitRollout(ctx, digest)
		}})
	}
	return steps, nil
}

func (a *ArgoCD) planBundle(ctx context.Context, bundle string, whole bool) ([]step, error) {
	configMaps := a.client.CoreV1().ConfigMaps(a.namespace)
	verb := "Update"
	switch existing, err := configMaps.Get(ctx, bundleName, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		verb = "Create"
	case err != nil:
		return nil, err
	case existing.Data[corev1.ServiceAccountRootCAKey] == bundle && !whole:
		return nil, nil
	}
	wanted := corev1apply.ConfigMap(bundleName, a.namespace).WithData(map[string]string{corev1.ServiceAccountRootCAKey: bundle})
	manifest, err := json.Marshal(wanted)
	return []step{{
		title:    fmt.Sprintf("%s ConfigMap %s/%s", verb, a.namespace, bundleName),
		details:  []string{"the cluster's CA and the front's"},
		manifest: manifest,
		apply: func(ctx context.Context) error {
			_, err := configMaps.Apply(ctx, wanted, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
			return err
		},
	}}, err
}

func (a *ArgoCD) planUnmount(ctx context.Context) ([]step, error) {
	workloads, err := a.workloads(ctx)
	if err != nil {
		return nil, err
	}
	var steps []step
	for _, w := range workloads {
		if hasMount(w) {
			steps = append(steps, a.planTemplate(w, unmountPatch(w), "remove the bundle's mount; its pods restart"))
		}
	}
	configMaps := a.client.CoreV1().ConfigMaps(a.namespace)
	if _, err := configMaps.Get(ctx, bundleName, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return steps, nil
	} else if err != nil {
		return steps, err
	}
	return append(steps, step{title: fmt.Sprintf("Delete ConfigMap %s/%s", a.namespace, bundleName), apply: func(ctx context.Context) error {
		return configMaps.Delete(ctx, bundleName, metav1.DeleteOptions{})
	}}), nil
}

// planTemplate makes a strategic merge patch, which kustomize takes as it is.
func (a *ArgoCD) planTemplate(w workload, template []byte, detail string) step {
	patch := fmt.Appendf(nil, `{"apiVersion":"apps/v1","kind":%q,"metadata":{"namespace":%q,"name":%q},"spec":{"template":%s}}`,
		w.kind, w.Namespace, w.Name, template)
	return step{title: "Patch " + w.String(), details: []string{detail}, manifest: patch, apply: func(ctx context.Context) error {
		return a.patch(ctx, w, patch)
	}}
}

func hasMount(w workload) bool {
	return slices.ContainsFunc(w.template.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == bundleName })
}

// mainContainer is Argo CD's own. A sidecar must not be handed a token that it did not have.
func mainContainer(w workload) corev1.Container {
	containers := w.template.Spec.Containers
	return containers[max(0, slices.IndexFunc(containers, func(c corev1.Container) bool {
		return slices.Contains([]string{controllerComponent, "server"}, strings.TrimPrefix(c.Name, "argocd-"))
	}))]
}

func unmountPatch(w workload) []byte {
	return fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}},"spec":{"volumes":[{"name":%q,"$patch":"delete"}],`+
		`"containers":[{"name":%q,"volumeMounts":[{"mountPath":%q,"$patch":"delete"}]}]}}`,
		digestAnnotation, bundleName, mainContainer(w).Name, accountPath)
}

func mountPatch(w workload, digest string) ([]byte, error) {
	container := mainContainer(w)
	for _, mount := range container.VolumeMounts {
		if mount.Name != bundleName && strings.HasPrefix(path.Clean(mount.MountPath), accountPath) {
			return nil, fmt.Errorf("%s already mounts %q at %s: add the front's CA to its ca.crt, and use --mount-ca=false", w, mount.Name, accountPath)
		}
	}
	account := &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
		// The API server's own figure, which it extends for clients that reload their token late.
		{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: ptr.To[int64](3607)}},
		{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: bundleName}}},
		{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{{
			Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"},
		}}}},
	}}
	return json.Marshal(corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{digestAnnotation: digest}},
		Spec: corev1.PodSpec{
			Volumes: []corev1.Volume{{Name: bundleName, VolumeSource: corev1.VolumeSource{Projected: account}}},
			Containers: []corev1.Container{{
				Name:         container.Name,
				VolumeMounts: []corev1.VolumeMount{{Name: bundleName, MountPath: accountPath, ReadOnly: true}},
			}},
		},
	})
}
