package discovery

import (
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/cache"
)

// capabilitySubresource keeps a kind in Helm's capabilities under Argo CD, which would otherwise prune what a
// chart renders only for that kind. Argo CD counts any entry that has list and watch, and lists only resources.
const capabilitySubresource = "withheld"

func listAndWatch() []string { return []string{"list", "watch"} }

func hasListAndWatch(verbs []string) bool {
	return slices.Contains(verbs, "list") && slices.Contains(verbs, "watch")
}

// Patched returns the document as the advice would have it, in the same encoding.
func (d *Document) Patched(a *Advice) (*cache.Document, error) {
	if len(a.NotesFor(d.key)) == 0 {
		return d.encoded, nil
	}
	if earlier, found := d.patches.Get(a.fingerprint); found {
		return earlier.(*cache.Document), nil
	}
	object, err := d.object()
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
		a.patchResources(d.key.gv, object)
	default:
		return d.encoded, nil // The legacy /api names no resource.
	}
	body, err := encode(d.contentType, object)
	if err != nil {
		return nil, err
	}
	patched := cache.NewDocument(d.contentType, cache.Compress(body))
	d.patches.Add(a.fingerprint, patched)
	return patched, nil
}

func (a *Advice) patchAggregated(group *apidiscoveryv2.APIGroupDiscovery) {
	for i := range group.Versions {
		version := &group.Versions[i]
		gv := schema.GroupVersion{Group: group.Name, Version: version.Version}
		if remembered, down := a.remembered[gv]; down {
			*version = *remembered.DeepCopy()
		}
		for j := range version.Resources {
			resource := &version.Resources[j]
			if a.takeVerbs(gv.WithResource(resource.Resource), &resource.Verbs) {
				resource.Subresources = append(resource.Subresources, apidiscoveryv2.APISubresourceDiscovery{
					Subresource: capabilitySubresource, ResponseKind: resource.ResponseKind, Verbs: listAndWatch(),
				})
			}
		}
	}
	moveToFront(group.Versions, func(v apidiscoveryv2.APIVersionDiscovery) bool { return v.Version == a.preferred[group.Name] })
}

func (a *Advice) patchGroup(group *metav1.APIGroup) {
	if moveToFront(group.Versions, func(v metav1.GroupVersionForDiscovery) bool { return v.Version == a.preferred[group.Name] }) {
		group.PreferredVersion = group.Versions[0]
	}
}

// patchResources adds its entries last, since clients take the first entry of a kind for its resource.
func (a *Advice) patchResources(gv schema.GroupVersion, list *metav1.APIResourceList) {
	for i, r := range list.APIResources {
		if !strings.Contains(r.Name, "/") && a.takeVerbs(gv.WithResource(r.Name), (*[]string)(&list.APIResources[i].Verbs)) {
			list.APIResources = append(list.APIResources, metav1.APIResource{
				Name: r.Name + "/" + capabilitySubresource, Namespaced: r.Namespaced, Group: r.Group, Version: r.Version, Kind: r.Kind, Verbs: listAndWatch(),
			})
		}
	}
}

// takeVerbs removes list and watch where they would fail: one failed list costs Argo CD the whole cluster.
// It reports whether the kind then needs a [capabilitySubresource].
func (a *Advice) takeVerbs(resource schema.GroupVersionResource, verbs *[]string) bool {
	if _, down := a.remembered[resource.GroupVersion()]; !down && !a.withheld[resource.GroupResource()] {
		return false
	}
	wasCapability := hasListAndWatch(*verbs)
	// Never nil: clients read a missing list of verbs as no restriction.
	*verbs = slices.DeleteFunc(append([]string{}, *verbs...), func(verb string) bool { return slices.Contains(listAndWatch(), verb) })
	return wasCapability && a.keepCapabilities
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
