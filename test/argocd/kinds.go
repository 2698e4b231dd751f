package main

import (
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/argoproj/gitops-engine/pkg/utils/kube"
)

// capabilities follows Argo CD's controller, which names every entry of the engine's: all
// resources and subresources, of every version, that have list and watch.
func capabilities(apis []kube.APIResourceInfo) []string {
	var names []string
	for _, api := range apis {
		names = append(names, api.GroupVersionResource.GroupVersion().String(), kindName(api))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func kindName(api kube.APIResourceInfo) string {
	return api.GroupVersionResource.GroupVersion().String() + "/" + api.GroupKind.Kind
}

// listLog records which paths the engine lists, since the engine does not say which versions it watches.
type listLog struct{ paths sync.Map }

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (l *listLog) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if r.URL.Query().Has("limit") {
			l.paths.Store(r.URL.Path, nil)
		}
		return next.RoundTrip(r)
	})
}

// kinds returns those of apis that have been listed.
func (l *listLog) kinds(apis []kube.APIResourceInfo) []string {
	var names []string
	for _, api := range apis {
		resource, root := api.GroupVersionResource, "/apis"
		if resource.Group == "" {
			root = "/api"
		}
		suffix := path.Join(root, resource.Group, resource.Version, resource.Resource)
		// A server's URL may have a path of its own.
		for listed := range l.paths.Range {
			if strings.HasSuffix(listed.(string), suffix) {
				names = append(names, kindName(api))
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
