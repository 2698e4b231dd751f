package connect

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"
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

// bundleSteps writes the ConfigMap. digest identifies its content.
func (a *ArgoCD) bundleSteps(ctx context.Context, frontCA []byte, whole bool) (steps []step, digest string, err error) {
	root, err := a.client.CoreV1().ConfigMaps(a.namespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	if err != nil {
		return nil, "", fmt.Errorf("reading the cluster's own CA, which Argo CD must go on trusting: %w", err)
	}
	bundle := withCA(root.Data[corev1.ServiceAccountRootCAKey], frontCA)
	digest = fmt.Sprintf("%.8x", sha256.Sum256([]byte(bundle)))
	configMaps := a.client.CoreV1().ConfigMaps(a.namespace)
	verb := "Update"
	switch existing, err := configMaps.Get(ctx, bundleName, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		verb = "Create"
	case err != nil:
		return nil, "", err
	case existing.Data[corev1.ServiceAccountRootCAKey] == bundle && !whole:
		return nil, digest, nil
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
	}}, digest, err
}

func (a *ArgoCD) deleteBundleSteps(ctx context.Context) ([]step, error) {
	configMaps := a.client.CoreV1().ConfigMaps(a.namespace)
	if _, err := configMaps.Get(ctx, bundleName, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return []step{{title: fmt.Sprintf("Delete ConfigMap %s/%s", a.namespace, bundleName), apply: func(ctx context.Context) error {
		return configMaps.Delete(ctx, bundleName, metav1.DeleteOptions{})
	}}}, nil
}

func (p *templatePatch) unmount() {
	p.Metadata.Annotations[digestAnnotation] = nil
	p.Spec.Volumes = append(p.Spec.Volumes, deletedItem("name", bundleName))
	p.Spec.Containers[0].Mounts = append(p.Spec.Containers[0].Mounts, deletedItem("mountPath", accountPath))
	p.result.mounted, p.result.bundle = false, ""
	p.details = append(p.details, "remove the bundle's mount")
}

func (p *templatePatch) mount(w workload, digest string) error {
	for _, mount := range mainContainer(w.template.Spec).VolumeMounts {
		if mount.Name != bundleName && strings.HasPrefix(path.Clean(mount.MountPath), accountPath) {
			return fmt.Errorf("%s already mounts %q at %s: add the front's CA to its ca.crt, and use --mount-ca=false", w, mount.Name, accountPath)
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
	p.Metadata.Annotations[digestAnnotation] = &digest
	p.Spec.Volumes = append(p.Spec.Volumes, item(corev1.Volume{Name: bundleName, VolumeSource: corev1.VolumeSource{Projected: account}}))
	p.Spec.Containers[0].Mounts = append(p.Spec.Containers[0].Mounts, item(corev1.VolumeMount{Name: bundleName, MountPath: accountPath, ReadOnly: true}))
	p.result.mounted, p.result.bundle = true, digest
	p.details = append(p.details, "mount the bundle as the service account's ca.crt")
	return nil
}
