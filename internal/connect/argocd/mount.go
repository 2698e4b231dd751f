package argocd

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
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
	bundleName = argocd.BundleName
	// Argo CD does not read the bundle again, so a new CA of Breakwater's must restart it.
	digestAnnotation = "breakwater.dev/ca-bundle"
)

// bundleSteps writes the ConfigMap. Breakwater keeps its ca.crt current, so the manifest leaves that out.
func (a *ArgoCD) bundleSteps(ctx context.Context, ownCA string, whole bool) ([]connect.Step, error) {
	configMaps := a.Client.CoreV1().ConfigMaps(a.Namespace)
	root, err := configMaps.Get(ctx, argocd.RootCAName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's own CA, which Argo CD must go on trusting: %w", err)
	}
	wanted := corev1apply.ConfigMap(bundleName, a.Namespace).WithData(map[string]string{argocd.BundleOwnKey: ownCA})
	manifest := connect.JSON(wanted)
	wanted.Data[corev1.ServiceAccountRootCAKey] = argocd.WithCA(root.Data[corev1.ServiceAccountRootCAKey], ownCA)
	verb := "Update"
	switch existing, err := configMaps.Get(ctx, bundleName, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		verb = "Create"
	case err != nil || maps.Equal(existing.Data, wanted.Data) && !whole:
		return nil, err
	}
	return []connect.Step{{
		Title:    fmt.Sprintf("%s ConfigMap %s/%s", verb, a.Namespace, bundleName),
		Details:  []string{"Breakwater's CA, and the cluster's, which Breakwater keeps current"},
		Manifest: manifest,
		Apply: func(ctx context.Context) error {
			_, err := configMaps.Apply(ctx, wanted, metav1.ApplyOptions{FieldManager: connect.FieldManager, Force: true})
			return err
		},
	}}, nil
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

func (p *podPatch) mount(w connect.Workload, ownCA []byte) error {
	for _, mount := range mainContainer(w.Spec.Template.Spec).VolumeMounts {
		if mount.Name != bundleName && strings.HasPrefix(path.Clean(mount.MountPath), connect.AccountPath) {
			return fmt.Errorf("%s already mounts %q at %s: add Breakwater's CA to its ca.crt, and use --mount-ca=false", w, mount.Name, connect.AccountPath)
		}
	}
	configMap := func(name string) corev1.VolumeProjection {
		return corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: name}, Optional: new(true)}}
	}
	digest := fmt.Sprintf("%.8x", sha256.Sum256(ownCA))
	account := &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
		// The API server's own figure, which it extends for clients that reload their token late.
		{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3607))}},
		// The later ca.crt wins. Without the bundle's, the pod still starts and reaches its API server directly.
		configMap(argocd.RootCAName), configMap(bundleName),
		// OpenShift puts this in every pod.
		configMap("openshift-service-ca.crt"),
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
