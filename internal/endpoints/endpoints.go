// Package endpoints says whether a Service has anything ready behind it.
package endpoints

import (
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Of returns the options that list the EndpointSlices of a Service, in its namespace.
func Of(service string) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service}
}

// Ready reports whether an endpoint gets traffic. One that does not say is ready, as it is for kube-proxy.
func Ready(endpoint discoveryv1.Endpoint) bool { return ptr.Deref(endpoint.Conditions.Ready, true) }

// AnyReady reports whether any of the slices has a ready endpoint.
func AnyReady(endpointSlices ...discoveryv1.EndpointSlice) bool {
	return slices.ContainsFunc(endpointSlices, func(slice discoveryv1.EndpointSlice) bool {
		return slices.ContainsFunc(slice.Endpoints, Ready)
	})
}
