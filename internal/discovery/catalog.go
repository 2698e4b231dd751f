package discovery

import (
	"errors"
	"fmt"
	"slices"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"
)

// Catalog says which APIs a cluster has, and remembers the resources of those that are down. It is immutable.
type Catalog struct {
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

// Documents returns those that the catalog was made from. Both are nil for the result of [RestoreCatalog].
func (c *Catalog) Documents() (apis, core *Document) { return c.document, c.core }

// Next returns the catalog that follows c, given the documents of [CatalogKeys].
func (c *Catalog) Next(apis, core *Document) (*Catalog, error) {
	next := &Catalog{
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
			next.add(schema.GroupVersion{Group: group.Name, Version: version.Version}, version, c)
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

func (c *Catalog) add(gv schema.GroupVersion, version apidiscoveryv2.APIVersionDiscovery, previous *Catalog) {
	stale, known := version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale, true
	if stale {
		version, known = previous.lastGood[gv]
	}
	if known {
		c.lastGood[gv] = version
	}
	c.Versions[gv] = Version{Kinds: kindsOf(version), Stale: stale}
	c.order[gv.Group] = append(c.order[gv.Group], gv.Version)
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

// Offers reports whether discovery has the resource. c may be nil.
func (c *Catalog) Offers(resource schema.GroupVersionResource) bool {
	return c != nil && c.Versions[resource.GroupVersion()].Kinds[resource.Resource] != ""
}

// Watchable returns those of gv's resources that have list and watch, which are the ones that Argo CD follows.
func (c *Catalog) Watchable(gv schema.GroupVersion) (resources []string) {
	for _, resource := range c.lastGood[gv].Resources {
		if hasListAndWatch(resource.Verbs) {
			resources = append(resources, resource.Resource)
		}
	}
	return resources
}

// VersionsOf returns the versions at which discovery has a resource, the preferred one first.
func (c *Catalog) VersionsOf(resource schema.GroupResource) []string {
	return slices.DeleteFunc(slices.Clone(c.order[resource.Group]), func(version string) bool { return !c.Offers(resource.WithVersion(version)) })
}

// IsWritable reports whether a client can make or change objects of the resource.
func (c *Catalog) IsWritable(resource schema.GroupVersionResource) bool {
	return slices.ContainsFunc(c.lastGood[resource.GroupVersion()].Resources, func(r apidiscoveryv2.APIResourceDiscovery) bool {
		return r.Resource == resource.Resource && slices.ContainsFunc(r.Verbs, func(verb string) bool { return verb != "get" && verb != "list" && verb != "watch" })
	})
}

// Has reports whether the cluster has the group or group/version that key names, if it names one.
func (c *Catalog) Has(key Key) bool {
	if key.level == versionLevel {
		_, found := c.Versions[key.gv]
		return found
	}
	return key.level != groupLevel || c.order[key.gv.Group] != nil
}

// Remembers reports whether gv's resources are known, even if it is down. c may be nil.
func (c *Catalog) Remembers(gv schema.GroupVersion) bool {
	if c == nil {
		return false
	}
	_, known := c.lastGood[gv]
	return known
}

// Export returns the last known resources of each group/version, as a protobuf APIVersionDiscovery.
func (c *Catalog) Export() (map[schema.GroupVersion][]byte, error) {
	encoded := make(map[schema.GroupVersion][]byte, len(c.lastGood))
	for gv, version := range c.lastGood {
		var err error
		if encoded[gv], err = version.Marshal(); err != nil {
			return nil, fmt.Errorf("encoding the resources of %s: %w", gv, err)
		}
	}
	return encoded, nil
}

// RestoreCatalog takes up the result of [Catalog.Export]. The catalog offers nothing, and is only there for [Catalog.Next].
func RestoreCatalog(encoded map[schema.GroupVersion][]byte) (*Catalog, error) {
	c := &Catalog{lastGood: map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery{}}
	for gv, content := range encoded {
		var version apidiscoveryv2.APIVersionDiscovery
		if err := version.Unmarshal(content); err != nil {
			return nil, fmt.Errorf("decoding the resources of %s: %w", gv, err)
		}
		c.lastGood[gv] = version
	}
	return c, nil
}
