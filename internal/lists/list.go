package lists

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// fairTimeout is the least time that a caller must allow a list for a timeout to be the resource's fault.
const fairTimeout = 30 * time.Second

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

// collectionOf returns false unless r reads a collection. prefix is the path in the server's URL.
func collectionOf(r *http.Request, prefix string) (c Collection, found bool) {
	if r.Method != http.MethodGet {
		return c, false
	}
	path := strings.TrimPrefix(r.URL.Path, prefix)
	if path, found = strings.CutPrefix(path, "/apis/"); found {
		c.Resource.Group, path, _ = strings.Cut(path, "/")
	} else if path, found = strings.CutPrefix(path, "/api/"); !found {
		return c, false
	}
	c.Resource.Version, path, _ = strings.Cut(path, "/")
	if rest, namespaced := strings.CutPrefix(path, "namespaces/"); namespaced {
		c.Namespace, path, _ = strings.Cut(rest, "/")
	}
	c.Resource.Resource = path
	const longestNamespace = 63
	return c, path != "" && !strings.Contains(path, "/") && len(c.Namespace) <= longestNamespace
}

// plainLimit returns the page size of a plain list, or of one of its later pages.
func plainLimit(query url.Values) (limit int64, plain bool) {
	for name := range query {
		value := query.Get(name)
		switch name {
		case "limit":
			var err error
			if limit, err = strconv.ParseInt(value, 10, 64); err != nil || limit < 0 {
				return 0, false
			}
		case "timeout":
			if timeout, err := time.ParseDuration(value); err != nil || timeout < fairTimeout {
				return 0, false
			}
		case "resourceVersion":
			if value != "" && value != "0" {
				return 0, false
			}
		case "continue":
		default:
			return 0, false
		}
	}
	return limit, true
}

// clone lets go of the request line that the strings are cut from.
func (c Collection) clone() Collection {
	r := c.Resource
	return Collection{
		Resource:  schema.GroupVersionResource{Group: strings.Clone(r.Group), Version: strings.Clone(r.Version), Resource: strings.Clone(r.Resource)},
		Namespace: strings.Clone(c.Namespace),
	}
}
