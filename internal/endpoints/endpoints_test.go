package endpoints

import (
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

func TestAnyReady(t *testing.T) {
	slice := func(ready *bool) discoveryv1.EndpointSlice {
		return discoveryv1.EndpointSlice{Endpoints: []discoveryv1.Endpoint{{Conditions: discoveryv1.EndpointConditions{Ready: ready}}}}
	}
	unready := slice(ptr.To(false))
	if AnyReady() || AnyReady(discoveryv1.EndpointSlice{}, unready) {
		t.Error("no endpoint is ready, yet one was found")
	}
	if !AnyReady(unready, slice(ptr.To(true))) || !AnyReady(unready, slice(nil)) {
		t.Error("a ready endpoint, or one that does not say, was missed")
	}
}
