package cluster

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

// Origins says who answers the requests for each group/version. It is immutable.
type Origins struct {
	// Registered holds those that are built in or have a backend.
	Registered map[schema.GroupVersion]source.Origin
	// Limited says that the account may not read CRDs or APIServices.
	Limited bool
}

// Of returns one origin. An APIService with a backend gets the requests even if a CRD claims the same
// group/version. For a limited account, everything that is not built in counts as aggregated.
func (o *Origins) Of(gv schema.GroupVersion) source.Origin {
	switch {
	case o.Registered[gv] != "":
		return o.Registered[gv]
	case gv.Group == "", gv.Group == apiServiceResource.Group, // The latter has no APIService of its own.
		o.Limited && (gv.Group == crdResource.Group || scheme.Scheme.IsVersionRegistered(gv)):
		return source.BuiltIn
	case o.Limited:
		return source.Aggregated
	}
	return source.CRD
}

// FetchOrigins asks the API server, for when the watch has yet to deliver.
func (c *Cluster) FetchOrigins(ctx context.Context) (*Origins, error) {
	list, err := c.registration.List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if apierrors.IsForbidden(err) {
		return &Origins{Limited: true}, nil
	} else if err != nil {
		return nil, err
	}
	services := make([]*apiregistrationv1.APIService, len(list.Items))
	for i := range list.Items {
		services[i] = &list.Items[i]
	}
	return originsOf(services), nil
}

func originsOf(services []*apiregistrationv1.APIService) *Origins {
	origins := &Origins{Registered: map[schema.GroupVersion]source.Origin{}}
	for _, service := range services {
		gv := schema.GroupVersion{Group: service.Spec.Group, Version: service.Spec.Version}
		if service.Spec.Service != nil {
			origins.Registered[gv] = source.Aggregated
		} else if service.Labels[managedLabel] == managedBuiltIn {
			origins.Registered[gv] = source.BuiltIn
		}
	}
	return origins
}
