package connect

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ownerOf names the tool that keeps an object as its own source says, or returns "".
func ownerOf(object metav1.ObjectMeta) string {
	if len(object.OwnerReferences) > 0 {
		return fmt.Sprintf("the %s %q", object.OwnerReferences[0].Kind, object.OwnerReferences[0].Name)
	}
	marked := func(prefix string) bool {
		for _, marks := range []map[string]string{object.Labels, object.Annotations} {
			for key := range marks {
				if strings.HasPrefix(key, prefix) {
					return true
				}
			}
		}
		return false
	}
	for _, tool := range []struct{ mark, name string }{
		{"reconcile.external-secrets.io/", "External Secrets"},
		{"sealedsecrets.bitnami.com/managed", "Sealed Secrets"},
		{"cluster.x-k8s.io/cluster-name", "Cluster API"},
		{"capi-to-argocd/", "Cluster API"},
		{"kustomize.toolkit.fluxcd.io/name", "Flux"},
		{"helm.toolkit.fluxcd.io/name", "Flux"},
		{"argocd.argoproj.io/tracking-id", "an Argo CD Application"},
		{"argocd.argoproj.io/instance", "an Argo CD Application"},
	} {
		if marked(tool.mark) {
			return tool.name
		}
	}
	if tool := object.Labels["app.kubernetes.io/managed-by"]; tool != "" {
		return tool
	}
	if name := object.Labels["app.kubernetes.io/instance"]; name != "" {
		return fmt.Sprintf("the Application or release %q", name)
	}
	for _, entry := range object.ManagedFields {
		manager := strings.ToLower(entry.Manager)
		if slices.ContainsFunc([]string{"terraform", "pulumi", "crossplane"}, func(tool string) bool { return strings.Contains(manager, tool) }) {
			return entry.Manager
		}
	}
	return ""
}

// wroteConfig reports whether connect alone has written a Secret's config as it is now,
// so that its owner's source does not hold the route.
func wroteConfig(secret metav1.ObjectMeta) bool {
	var writers []string
	for _, entry := range secret.ManagedFields {
		if entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.String(), `"f:config"`) {
			writers = append(writers, entry.Manager)
		}
	}
	return slices.Equal(writers, []string{fieldManager})
}
