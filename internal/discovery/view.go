package discovery

import (
	"errors"
	"fmt"
	"slices"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"
)

// View says which APIs a cluster has, and remembers the resources of those that are down. It is immutable.
type View struct {
	Versions map[schema.GroupVersion]Version
	// order holds each group's versions, the preferred one first.
	order map[string][]string
	// lastGood holds each group/version as it was when it last answered. One whose APIService is deleted is forgotten.
	lastGood       map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery
	document, core *Document
	// groups and coreGroup are those two documents, decoded.
	groups, coreGroup *apidiscoveryv2.APIGroupDiscoveryList
	// standIns saves encoding the list of all groups for each request of an outage.
	standIns *lru.Cache
}

// Version is one group/version.
type Version struct {
	// Kinds maps each resource's plural name to its kind.
	Kinds map[string]string
	// Stale says that its backend is down. Kinds then holds what is remembered.
	Stale bool
}

// Documents returns those that the view was made from. Both are nil for the result of [RestoreView].
func (v *View) Documents() (apis, core *Document) { return v.document, v.core }

// Next returns the view that follows v, given the documents of [ViewKeys].
func (v *View) Next(apis, core *Document) (*View, error) {
	next := &View{
		Versions: map[schema.GroupVersion]Version{}, order: map[string][]string{},
		lastGood: map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery{}, document: apis, core: core, standIns: lru.New(maxPatched),
	}
	var err error
	if next.groups, err = aggregatedList(apis); err != nil {
		return nil, err
	}
	if next.coreGroup, err = aggregatedList(core); err != nil {
		return nil, err
	}
	for _, group := range slices.Concat(next.groups.Items, next.coreGroup.Items) {
		for _, version := range group.Versions {
			next.add(schema.GroupVersion{Group: group.Name, Version: version.Version}, version, v)
		}
	}
	return next, nil
}

func aggregatedList(document *Document) (*apidiscoveryv2.APIGroupDiscoveryList, error) {
	if document == nil {
		return nil, errors.New("the API server has no /api or no /apis")
	}
	object, err := document.object()
	if err != nil {
		return nil, err
	}
	list, aggregated := object.(*apidiscoveryv2.APIGroupDiscoveryList)
	if !aggregated {
		return nil, errors.New("the API server does not offer aggregated discovery, which came with Kubernetes 1.27")
	}
	return list, nil
}

func (v *View) add(gv schema.GroupVersion, version apidiscoveryv2.APIVersionDiscovery, previous *View) {
	stale, known := version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale, true
	if stale {
		version, known = previous.lastGood[gv]
	}
	if known {
		v.lastGood[gv] = version
	}
	v.Versions[gv] = Version{Kinds: kindsOf(version), Stale: stale}
	v.order[gv.Group] = append(v.order[gv.Group], gv.Version)
}

func kindsOf(version apidiscoveryv2.APIVersionDiscovery) map[string]string {
	kinds := make(map[string]string, len(version.Resources))
	for _, resource := range version.Resources {
		// A resource that has only subresources has no kind.
		if resource.ResponseKind != nil && resource.ResponseKind.Kind != "" {
			kinds[resource.Resource] = resource.ResponseKind.Kind
		}
	}
	return kinds
}

// Offers reports whether discovery has the resource. v may be nil.
func (v *View) Offers(resource schema.GroupVersionResource) bool {
	return v != nil && v.Versions[resource.GroupVersion()].Kinds[resource.Resource] != ""
}

// Watchable returns those of gv's resources that have list and watch, which are the ones that Argo CD follows.
func (v *View) Watchable(gv schema.GroupVersion) (resources []string) {
	for _, resource := range v.lastGood[gv].Resources {
		if hasListAndWatch(resource.Verbs) {
			resources = append(resources, resource.Resource)
		}
	}
	return resources
}

// VersionsOf returns the versions at which discovery has a resource, the preferred one first.
func (v *View) VersionsOf(resource schema.GroupResource) []string {
	return slices.DeleteFunc(slices.Clone(v.order[resource.Group]), func(version string) bool { return !v.Offers(resource.WithVersion(version)) })
}

// IsWritable reports whether a client can make or change objects of the resource.
func (v *View) IsWritable(resource schema.GroupVersionResource) bool {
	return slices.ContainsFunc(v.lastGood[resource.GroupVersion()].Resources, func(r apidiscoveryv2.APIResourceDiscovery) bool {
		return r.Resource == resource.Resource && slices.ContainsFunc(r.Verbs, func(verb string) bool { return verb != "get" && verb != "list" && verb != "watch" })
	})
}

// Has reports whether the cluster has the group or group/version that key names, if it names one.
func (v *View) Has(key Key) bool {
	if key.level == versionLevel {
		_, found := v.Versions[key.gv]
		return found
	}
	return key.level != groupLevel || v.order[key.gv.Group] != nil
}

// Remembers reports whether gv's resources are known, even if it is down. v may be nil.
func (v *View) Remembers(gv schema.GroupVersion) bool {
	if v == nil {
		return false
	}
	_, known := v.lastGood[gv]
	return known
}

// Export returns the last known resources of each group/version, as a protobuf APIVersionDiscovery.
func (v *View) Export() (map[schema.GroupVersion][]byte, error) {
	encoded := make(map[schema.GroupVersion][]byte, len(v.lastGood))
	for gv, version := range v.lastGood {
		var err error
		if encoded[gv], err = version.Marshal(); err != nil {
			return nil, fmt.Errorf("encoding the resources of %s: %w", gv, err)
		}
	}
	return encoded, nil
}

// RestoreView takes up the result of [View.Export]. The view offers nothing, and is only there to be followed by [View.Next].
func RestoreView(encoded map[schema.GroupVersion][]byte) (*View, error) {
	v := &View{lastGood: map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery{}}
	for gv, content := range encoded {
		var version apidiscoveryv2.APIVersionDiscovery
		if err := version.Unmarshal(content); err != nil {
			return nil, fmt.Errorf("decoding the resources of %s: %w", gv, err)
		}
		v.lastGood[gv] = version
	}
	return v, nil
}
