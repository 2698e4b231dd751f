package certs

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/internal/endpoints"
)

// SecretAnnotation, on the front's Service, names the Secret with its CA.
const SecretAnnotation = "breakwater.dev/ca-secret"

// NoReplicaServes reports whether a Service is known to use the CA in secret, and
// no replica serves behind any that does. In doubt it reports false.
func NoReplicaServes(ctx context.Context, client kubernetes.Interface, secret types.NamespacedName) bool {
	services, err := client.CoreV1().Services(secret.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return false
	}
	known := false
	for _, service := range services.Items {
		if service.Annotations[SecretAnnotation] != secret.Name {
			continue
		}
		known = true
		list, err := client.DiscoveryV1().EndpointSlices(secret.Namespace).List(ctx, endpoints.Of(service.Name))
		if err != nil {
			return false
		}
		for _, slice := range list.Items {
			for _, endpoint := range slice.Endpoints {
				// A replica that is stopping has the CA too.
				if endpoints.Ready(endpoint) || ptr.Deref(endpoint.Conditions.Terminating, false) {
					return false
				}
			}
		}
	}
	return known
}
