package discovery

import (
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/cluster"
)

// patched returns the document as the advice would have it, in the same encoding.
func (d *document) patched(key documentKey, a *advice) (*cache.Document, error) {
	if len(a.notesFor(key)) == 0 {
		return d.Document, nil
	}
	if earlier, found := d.patches.Get(a.key); found {
		return earlier.(*cache.Document), nil
	}
	object, err := d.object(key)
	if err != nil {
		return nil, err
	}
	switch object := object.(type) {
	case *apidiscoveryv2.APIGroupDiscoveryList:
		for i := range object.Items {
			a.patchAggregated(&object.Items[i])
		}
	case *metav1.APIGroupList:
		for i := range object.Groups {
			a.patchGroup(&object.Groups[i])
		}
	case *metav1.APIGroup:
		a.patchGroup(object)
	case *metav1.APIResourceList:
		for i := range object.APIResources {
			resource := &object.APIResources[i]
			resource.Verbs = a.verbs(key.gv.WithResource(resource.Name), resource.Verbs)
		}
	}
	body, err := encode(d.contentType, object)
	if err != nil {
		return nil, err
	}
	patched := cache.NewDocument(d.contentType, cache.Compress(body))
	d.patches.Add(a.key, patched)
	return patched, nil
}

func (a *advice) patchAggregated(group *apidiscoveryv2.APIGroupDiscovery) {
	for i := range group.Versions {
		version := &group.Versions[i]
		gv := schema.GroupVersion{Group: group.Name, Version: version.Version}
		if remembered, down := a.down[gv]; down && version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale {
			*version = *remembered.DeepCopy()
		}
		for j := range version.Resources {
			resource := &version.Resources[j]
			resource.Verbs = a.verbs(gv.WithResource(resource.Resource), resource.Verbs)
		}
	}
	moveToFront(group.Versions, func(v apidiscoveryv2.APIVersionDiscovery) bool { return v.Version == a.preferred[group.Name] })
}

func (a *advice) patchGroup(group *metav1.APIGroup) {
	if moveToFront(group.Versions, func(v metav1.GroupVersionForDiscovery) bool { return v.Version == a.preferred[group.Name] }) {
		group.PreferredVersion = group.Versions[0]
	}
}

// verbs takes away list and watch where they would fail: one failed list costs Argo CD the whole cluster.
func (a *advice) verbs(resource schema.GroupVersionResource, verbs []string) []string {
	_, down := a.down[resource.GroupVersion()]
	if subresource := strings.Contains(resource.Resource, "/"); subresource || !down && !a.withheld[resource] {
		return verbs
	}
	// Never nil: clients read a missing list of verbs as no restriction.
	return slices.DeleteFunc(append([]string{}, verbs...), func(verb string) bool { return verb == "list" || verb == "watch" })
}

func moveToFront[T any](items []T, chosen func(T) bool) bool {
	i := slices.IndexFunc(items, chosen)
	if i < 0 {
		return false
	}
	first := items[i]
	copy(items[1:i+1], items[:i])
	items[0] = first
	return true
}

// legacyDocument encodes a remembered group/version in the plain form that key accepts.
func legacyDocument(key documentKey, version apidiscoveryv2.APIVersionDiscovery) (*document, error) {
	contentType := key.accept[strings.LastIndex(key.accept, ",")+1:]
	contentType, _, _ = strings.Cut(contentType, ";")
	object := legacyResources(key.gv, version)
	body, err := encode(contentType, object)
	if err != nil {
		return nil, err
	}
	return newDocument(cluster.Response{ContentType: contentType, Body: body}, object), nil
}
