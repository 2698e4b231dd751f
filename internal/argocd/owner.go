package argocd

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// OwnerOf names the tool that keeps an object as its own source says, such as "Helm release monitoring/stack",
// or returns "". The outermost tool wins, since that is where a lasting change is made.
func OwnerOf(object metav1.Object) string {
	labels, annotations := object.GetLabels(), object.GetAnnotations()
	application, _, _ := strings.Cut(annotations["argocd.argoproj.io/tracking-id"], ":")
	var reference metav1.OwnerReference
	if references := object.GetOwnerReferences(); len(references) > 0 {
		reference = *cmp.Or(metav1.GetControllerOfNoCopy(object), &references[0])
	}
	for _, mark := range []struct{ what, namespace, name string }{
		{"Argo CD Application", "", cmp.Or(application, labels["argocd.argoproj.io/instance"])},
		{"Flux HelmRelease", labels["helm.toolkit.fluxcd.io/namespace"], labels["helm.toolkit.fluxcd.io/name"]},
		{"Flux Kustomization", labels["kustomize.toolkit.fluxcd.io/namespace"], labels["kustomize.toolkit.fluxcd.io/name"]},
		{"Helm release", annotations["meta.helm.sh/release-namespace"], annotations["meta.helm.sh/release-name"]},
		{"OLM operator", labels["olm.owner.namespace"], labels["olm.owner"]},
		{reference.Kind, "", reference.Name},
		// Charts set this label to their release, and Argo CD before 3.0 to the Application.
		{"release or Application", "", labels["app.kubernetes.io/instance"]},
	} {
		if mark.name != "" {
			return mark.what + " " + strings.TrimPrefix(mark.namespace+"/"+mark.name, "/")
		}
	}
	for _, tool := range []struct{ prefix, name string }{
		{"reconcile.external-secrets.io/", "External Secrets"},
		{"sealedsecrets.bitnami.com/managed", "Sealed Secrets"},
		{"cluster.x-k8s.io/cluster-name", "Cluster API"},
		{"capi-to-argocd/", "Cluster API"},
	} {
		for _, marks := range []map[string]string{labels, annotations} {
			for key := range marks {
				if strings.HasPrefix(key, tool.prefix) {
					return tool.name
				}
			}
		}
	}
	for _, entry := range object.GetManagedFields() {
		manager := strings.ToLower(entry.Manager)
		if slices.ContainsFunc([]string{"terraform", "pulumi", "crossplane"}, func(tool string) bool { return strings.Contains(manager, tool) }) {
			return entry.Manager
		}
	}
	return labels["app.kubernetes.io/managed-by"]
}
