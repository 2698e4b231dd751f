package discovery

import (
	"mime"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// StandsInFor reports whether c, which may be nil, holds what key's document would say today.
func (c *Catalog) StandsInFor(key Key) bool {
	return c != nil && c.Has(key) && !c.Versions[key.gv].Stale && c.standInType(key) != ""
}

// StandIn makes key's document from the catalog, for when the API server cannot give it.
// It needs [Catalog.StandsInFor], or for an API that is down, [Catalog.Remembers].
func (c *Catalog) StandIn(key Key) (*Document, error) {
	if earlier, found := c.standIns.Get(key); found {
		return earlier.(*Document), nil
	}
	contentType := c.standInType(key)
	body, err := encode(contentType, c.standInObject(key, contentType))
	if err != nil {
		return nil, err
	}
	document, err := NewDocument(key, contentType, "", body)
	if err == nil && key.ListsAllGroups() { // The others are small, and would push it out.
		c.standIns.Add(key, document)
	}
	return document, err
}

// standInType returns the first content type that the client accepts and the catalog can give, or "".
func (c *Catalog) standInType(key Key) string {
	version := c.groups.GroupVersionKind().Version
	for clause := range strings.SplitSeq(key.Accept, ",") {
		mediaType, parameters, _ := mime.ParseMediaType(clause) // KeyOf has spelled it.
		switch {
		case key.level == rootLevel && parameters["v"] == version:
			return mediaType + ";g=" + aggregatedGroup + ";v=" + version + ";as=" + aggregatedKind
		// /version and the legacy /api describe the server, of which the catalog knows nothing.
		case key.level > rootLevel, key.ListsAllGroups() && len(parameters) == 0:
			return mediaType
		}
	}
	return ""
}

func (c *Catalog) standInObject(key Key, contentType string) runtime.Object {
	switch {
	case key.level == versionLevel:
		return legacyResources(key.gv, c.lastGood[key.gv])
	case key.level == groupLevel:
		group := c.legacyGroup(key.gv.Group)
		group.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "APIGroup"}
		return &group
	case key.core:
		return c.coreGroup
	case strings.Contains(contentType, aggregatedKind):
		return c.groups
	}
	list := &metav1.APIGroupList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIGroupList"}}
	for _, group := range c.groups.Items {
		if c.order[group.Name] != nil {
			list.Groups = append(list.Groups, c.legacyGroup(group.Name))
		}
	}
	return list
}

func (c *Catalog) legacyGroup(name string) metav1.APIGroup {
	group := metav1.APIGroup{Name: name}
	for _, version := range c.order[name] {
		group.Versions = append(group.Versions, metav1.GroupVersionForDiscovery{GroupVersion: name + "/" + version, Version: version})
	}
	group.PreferredVersion = group.Versions[0]
	return group
}

// legacyResources gives the legacy form of a group/version, but for its storage version hashes.
func legacyResources(gv schema.GroupVersion, version apidiscoveryv2.APIVersionDiscovery) *metav1.APIResourceList {
	list := &metav1.APIResourceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: gv.String()}
	add := func(resource metav1.APIResource, kind *metav1.GroupVersionKind) {
		if kind != nil && kind.Kind != "" {
			resource.Group, resource.Version, resource.Kind = kind.Group, kind.Version, kind.Kind
			list.APIResources = append(list.APIResources, resource)
		}
	}
	for _, r := range version.Resources {
		namespaced := r.Scope == apidiscoveryv2.ScopeNamespace
		add(metav1.APIResource{
			Name: r.Resource, SingularName: r.SingularResource, Namespaced: namespaced, Verbs: r.Verbs, ShortNames: r.ShortNames, Categories: r.Categories,
		}, r.ResponseKind)
		for _, sub := range r.Subresources {
			add(metav1.APIResource{Name: r.Resource + "/" + sub.Subresource, Namespaced: namespaced, Verbs: sub.Verbs}, sub.ResponseKind)
		}
	}
	return list
}
