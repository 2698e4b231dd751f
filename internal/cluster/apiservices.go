package cluster

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"breakwater.dev/breakwater/internal/source"
)

var apiServiceResource = apiregistrationv1.SchemeGroupVersion.WithResource("apiservices")

// The API server labels the APIServices that it keeps for its own groups.
const (
	managedLabel   = "kube-aggregator.kubernetes.io/automanaged"
	managedBuiltIn = "onstart"
)

func newAPIServiceInformer(client rest.Interface) toolscache.SharedIndexInformer {
	all := toolscache.NewListWatchFromClient(client, apiServiceResource.Resource, "", fields.Everything())
	return toolscache.NewSharedIndexInformer(all, &apiregistrationv1.APIService{}, 0, toolscache.Indexers{})
}

// ListAPIServices returns the APIServices, which the caller must not change.
func (c *Cluster) ListAPIServices() []*apiregistrationv1.APIService {
	var services []*apiregistrationv1.APIService
	for _, object := range c.APIServices.GetStore().List() {
		services = append(services, object.(*apiregistrationv1.APIService))
	}
	return services
}

// HasBackend asks the API server whether an APIService with a backend exists for gv.
func (c *Cluster) HasBackend(ctx context.Context, gv schema.GroupVersion) bool {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	service, err := c.registration.Get(ctx, gv.Version+"."+gv.Group, metav1.GetOptions{})
	return err == nil && service.Spec.Service != nil
}

// Origin says who answers requests for a group/version. An APIService with a
// backend gets them even if a CRD claims the same one. While the cluster is
// limited, everything that is not built in counts as aggregated.
func (c *Cluster) Origin(gv schema.GroupVersion) source.Origin {
	var service *apiregistrationv1.APIService
	if object, found, _ := c.APIServices.GetStore().GetByKey(gv.Version + "." + gv.Group); found {
		service = object.(*apiregistrationv1.APIService)
	}
	switch {
	case service != nil && service.Spec.Service != nil:
		return source.Aggregated
	case service != nil && service.Labels[managedLabel] == managedBuiltIn,
		gv.Group == apiServiceResource.Group, // It has no APIService of its own.
		c.Limited() && (gv.Group == crdResource.Group || scheme.Scheme.IsVersionRegistered(gv)):
		return source.BuiltIn
	case c.Limited():
		return source.Aggregated
	}
	return source.CRD
}
