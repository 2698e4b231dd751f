package discovery

import (
	"mime"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// StandsInFor reports whether v, which may be nil, holds what key's document would say today.
func (v *View) StandsInFor(key Key) bool {
	return v != nil && v.Has(key) && !v.Versions[key.gv].Stale && v.standInType(key) != ""
}

// StandIn makes key's document from the view, for when the API server cannot give it.
// It needs [View.StandsInFor], or for an API that is down, [View.Remembers].
func (v *View) StandIn(key Key) (*Document, error) {
	if earlier, found := v.standIns.Get(key); found {
		return earlier.(*Document), nil
	}
	contentType := v.standInType(key)
	body, err := encode(contentType, v.standInObject(key, contentType))
	if err != nil {
		return nil, err
	}
	document, err := NewDocument(key, contentType, "", body)
	if err == nil && key.ListsAllGroups() { // The others are small, and would push it out.
		v.standIns.Add(key, document)
	}
	return document, err
}

// standInType returns the first content type that the client accepts and the view can give, or "".
func (v *View) standInType(key Key) string {
	version := v.groups.GroupVersionKind().Version
	for clause := range strings.SplitSeq(key.Accept, ",") {
		mediaType, parameters, _ := mime.ParseMediaType(clause) // KeyOf has spelled it.
		switch {
		case key.level == rootLevel && parameters["v"] == version:
			return mediaType + ";g=" + aggregatedGroup + ";v=" + version + ";as=" + aggregatedKind
		// /version and the legacy /api describe the server, of which the view knows nothing.
		case key.level > rootLevel, key.ListsAllGroups() && len(parameters) == 0:
			return mediaType
		}
	}
	return ""
}

func (v *View) standInObject(key Key, contentType string) runtime.Object {
	switch {
	case key.level == versionLevel:
		return legacyResources(key.gv, v.lastGood[key.gv])
	case key.level == groupLevel:
		group := v.legacyGroup(key.gv.Group)
		group.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "APIGroup"}
		return &group
	case key.core:
		return v.coreGroup
	case strings.Contains(contentType, aggregatedKind):
		return v.groups
	}
	list := &metav1.APIGroupList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIGroupList"}}
	for _, group := range v.groups.Items {
		if v.order[group.Name] != nil {
			list.Groups = append(list.Groups, v.legacyGroup(group.Name))
		}
	}
	return list
}

func (v *View) legacyGroup(name string) metav1.APIGroup {
	group := metav1.APIGroup{Name: name}
	for _, version := range v.order[name] {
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
