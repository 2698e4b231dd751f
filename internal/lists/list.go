package lists

import (
	"net/url"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Collection is a resource, in one namespace or in all.
type Collection struct {
	Resource  schema.GroupVersionResource
	Namespace string
}

// List is a plain list: one with no field selector or resource version that a caller could get wrong.
type List struct {
	Collection
	// Limit is the page size, or 0 for no paging.
	Limit int64
	// Selector is the list's labelSelector, or empty.
	Selector string
}

func (c Collection) url(server *url.URL) *url.URL {
	target := server.JoinPath("apis", c.Resource.Group, c.Resource.Version)
	if c.Resource.Group == "" {
		target = server.JoinPath("api", c.Resource.Version)
	}
	if c.Namespace != "" {
		target = target.JoinPath("namespaces", c.Namespace)
	}
	return target.JoinPath(c.Resource.Resource)
}
