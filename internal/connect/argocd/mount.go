package argocd

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// For its own cluster Argo CD trusts one file, its service account's ca.crt. A
// mount over that file alone would vanish when the kubelet next swaps the
// folder's content, so the whole folder is projected again, with a bundle in the
// file's place.
const (
	// bundleName names both the ConfigMap and the volume.
	bundleName = "breakwater-ca-bundle"
	// Argo CD reads the bundle once, so a new one must restart it.
	digestAnnotation = "breakwater.dev/ca-bundle"
)

// bundleSteps writes the ConfigMap. digest identifies its content.
func (a *ArgoCD) bundleSteps(ctx context.Context, frontCA []byte, whole bool) (steps []connect.Step, digest string, err error) {
	root, err := a.Client.CoreV1().ConfigMaps(a.Namespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	if err != nil {
		return nil, "", fmt.Errorf("reading the cluster's own CA, which Argo CD must go on trusting: %w", err)
	}
	bundle := argocd.WithCA(root.Data[corev1.ServiceAccountRootCAKey], string(frontCA))
	digest = fmt.Sprintf("%.8x", sha256.Sum256([]byte(bundle)))
	configMaps := a.Client.CoreV1().ConfigMaps(a.Namespace)
	verb := "Update"
	switch existing, err := configMaps.Get(ctx, bundleName, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		verb = "Create"
	case err != nil:
		return nil, "", err
	case existing.Data[corev1.ServiceAccountRootCAKey] == bundle && !whole:
		return nil, digest, nil
	}
	wanted := corev1apply.ConfigMap(bundleName, a.Namespace).WithData(map[string]string{corev1.ServiceAccountRootCAKey: bundle})
	return []connect.Step{{
		Title:    fmt.Sprintf("%s ConfigMap %s/%s", verb, a.Namespace, bundleName),
		Details:  []string{"the cluster's CA and Breakwater's"},
		Manifest: connect.JSON(wanted),
		Apply: func(ctx context.Context) error {
			_, err := configMaps.Apply(ctx, wanted, metav1.ApplyOptions{FieldManager: connect.FieldManager, Force: true})
			return err
		},
	}}, digest, nil
}

func (a *ArgoCD) deleteBundleSteps(ctx context.Context) ([]connect.Step, error) {
	configMaps := a.Client.CoreV1().ConfigMaps(a.Namespace)
	if _, err := configMaps.Get(ctx, bundleName, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return []connect.Step{{Title: fmt.Sprintf("Delete ConfigMap %s/%s", a.Namespace, bundleName), Apply: func(ctx context.Context) error {
		return configMaps.Delete(ctx, bundleName, metav1.DeleteOptions{})
	}}}, nil
}

func (p *podPatch) unmount() {
	p.Metadata.Annotations[digestAnnotation] = nil
	p.Unmount(bundleName, connect.AccountPath)
	p.result.mounted, p.result.bundle = false, ""
	p.Details = append(p.Details, "remove the bundle's mount")
}

func (p *podPatch) mount(w connect.Workload, digest string) error {
	for _, mount := range mainContainer(w.Spec.Template.Spec).VolumeMounts {
		if mount.Name != bundleName && strings.HasPrefix(path.Clean(mount.MountPath), connect.AccountPath) {
			return fmt.Errorf("%s already mounts %q at %s: add Breakwater's CA to its ca.crt, and use --mount-ca=false", w, mount.Name, connect.AccountPath)
		}
	}
	account := &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
		// The API server's own figure, which it extends for clients that reload their token late.
		{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3607))}},
		{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: bundleName}}},
		{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{{
			Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"},
		}}}},
	}}
	p.Metadata.Annotations[digestAnnotation] = &digest
	p.Mount(bundleName, connect.AccountPath, corev1.VolumeSource{Projected: account})
	p.result.mounted, p.result.bundle = true, digest
	p.Details = append(p.Details, "mount the bundle as the service account's ca.crt")
	return nil
}
