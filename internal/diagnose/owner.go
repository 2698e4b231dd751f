package diagnose

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// OwnerOf names what installs an object, such as "Helm release monitoring/stack", or
// returns "". The outermost tool wins, since that is where a lasting change is made.
func OwnerOf(object metav1.Object) string {
	labels, annotations := object.GetLabels(), object.GetAnnotations()
	application, _, _ := strings.Cut(annotations["argocd.argoproj.io/tracking-id"], ":")
	for _, mark := range []struct{ what, namespace, name string }{
		{"Argo CD Application", "", cmp.Or(application, labels["argocd.argoproj.io/instance"])},
		{"Flux HelmRelease", labels["helm.toolkit.fluxcd.io/namespace"], labels["helm.toolkit.fluxcd.io/name"]},
		{"Flux Kustomization", labels["kustomize.toolkit.fluxcd.io/namespace"], labels["kustomize.toolkit.fluxcd.io/name"]},
		{"Helm release", annotations["meta.helm.sh/release-namespace"], annotations["meta.helm.sh/release-name"]},
		{"OLM operator", labels["olm.owner.namespace"], labels["olm.owner"]},
	} {
		if mark.name != "" {
			return Object{Kind: mark.what, Namespace: mark.namespace, Name: mark.name}.String()
		}
	}
	if references := object.GetOwnerReferences(); len(references) > 0 {
		owner := cmp.Or(metav1.GetControllerOfNoCopy(object), &references[0])
		return owner.Kind + " " + owner.Name
	}
	// Charts set this label to their release, and Argo CD before 3.0 to the Application.
	if instance := labels["app.kubernetes.io/instance"]; instance != "" {
		return "release or Application " + instance
	}
	for _, entry := range object.GetManagedFields() {
		if entry.Subresource == "" && entry.Manager != "" {
			return "field manager " + entry.Manager
		}
	}
	return labels["app.kubernetes.io/managed-by"]
}
