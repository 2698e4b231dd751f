package diagnose

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/argocd"
)

// OwnerOf names what installs an object, or else the first to have written it, or returns "".
func OwnerOf(object metav1.Object) string {
	owner := argocd.OwnerOf(object)
	for _, entry := range object.GetManagedFields() {
		if owner == "" && entry.Subresource == "" && entry.Manager != "" {
			return "field manager " + entry.Manager
		}
	}
	return owner
}
