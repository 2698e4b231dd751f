// Package discovery reads Kubernetes' discovery documents, and changes them so that a client
// does not list an API that is failing. It makes no request and keeps no state: package core does both.
package discovery

import (
	"crypto/sha256"
	"io"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"

	"breakwater.dev/breakwater/cache"
)

// maxPatched is the number of patched copies kept of one document.
const maxPatched = 4

// Document is what the API server sent for one key. It is immutable.
type Document struct {
	// UpstreamTag is the API server's ETag, or empty.
	UpstreamTag string

	key Key
	// A document is held in one of these two forms.
	encoded     *cache.Document
	decoded     runtime.Object
	contentType string
	digest      [sha256.Size]byte
	// offers holds, sorted, a name for each API and resource in it.
	offers []string
	// stale holds the group/versions that it marks Stale.
	stale []schema.GroupVersion
	// patches saves encoding the document again for the same advice.
	patches *lru.Cache
}

// NewDocument fails if clients could not read body.
func NewDocument(key Key, contentType, tag string, body []byte) (*Document, error) {
	object, err := decode(key, contentType, body)
	if err != nil {
		return nil, err
	}
	d := &Document{
		UpstreamTag: tag, key: key, contentType: contentType,
		digest: sha256.Sum256(body), offers: offersOf(object), stale: staleIn(object), patches: lru.New(maxPatched),
	}
	if key.forCatalog {
		d.decoded = object // A reply to a new CRD waits for this, and the catalog keeps most of it anyway.
		return d, nil
	}
	if d.encoded = cache.NewDocument(contentType, cache.Compress(body)); tag != "" {
		d.encoded = d.encoded.WithTag(tag)
	}
	return d, nil
}

// Equals reports whether d, which may be nil, has this content.
func (d *Document) Equals(contentType string, body []byte) bool {
	return d != nil && d.contentType == contentType && d.digest == sha256.Sum256(body)
}

// Stale returns the group/versions that the document marks Stale.
func (d *Document) Stale() []schema.GroupVersion { return d.stale }

// Down returns the APIs that count as dead for this document. The legacy lists of groups do not say
// so themselves, and a client that reads one is warned of those in catalog, which may be nil.
func (d *Document) Down(catalog *Catalog) []schema.GroupVersion {
	if catalog == nil || d.key.level == versionLevel || strings.Contains(d.contentType, aggregatedKind) {
		return d.stale
	}
	return catalog.document.stale
}

// Lacks reports whether catalog, which may be nil, has an API or a resource that belongs in the document and is not in it.
func (d *Document) Lacks(catalog *Catalog) bool {
	if catalog == nil {
		return false
	}
	lacks := func(offer string) bool {
		_, found := slices.BinarySearch(d.offers, offer)
		return !found
	}
	aggregated := strings.Contains(d.contentType, aggregatedKind)
	for gv, version := range catalog.Versions {
		if gv.Group == "" || !d.key.Covers(gv) || slices.Contains(d.stale, gv) {
			continue
		}
		for resource := range version.Kinds {
			switch {
			case aggregated && lacks(gv.String()+"/"+resource),
				!aggregated && d.key.level == versionLevel && lacks(resource),
				!aggregated && d.key.level != versionLevel && lacks(gv.String()):
				return true
			}
		}
	}
	return false
}

func (d *Document) object() (runtime.Object, error) {
	if d.decoded != nil {
		return d.decoded, nil
	}
	body, err := io.ReadAll(d.encoded.Reader())
	if err != nil {
		return nil, err
	}
	return decode(d.key, d.contentType, body)
}

func staleIn(object runtime.Object) (stale []schema.GroupVersion) {
	if list, aggregated := object.(*apidiscoveryv2.APIGroupDiscoveryList); aggregated {
		for _, group := range list.Items {
			for _, version := range group.Versions {
				if version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale {
					stale = append(stale, schema.GroupVersion{Group: group.Name, Version: version.Version})
				}
			}
		}
	}
	return stale
}

func offersOf(object runtime.Object) (offers []string) {
	switch object := object.(type) {
	case *apidiscoveryv2.APIGroupDiscoveryList:
		for _, group := range object.Items {
			for _, version := range group.Versions {
				offers = append(offers, group.Name+"/"+version.Version)
				for _, resource := range version.Resources {
					offers = append(offers, group.Name+"/"+version.Version+"/"+resource.Resource)
				}
			}
		}
	case *metav1.APIGroupList:
		for i := range object.Groups {
			offers = append(offers, offersOf(&object.Groups[i])...)
		}
	case *metav1.APIGroup:
		for _, version := range object.Versions {
			offers = append(offers, version.GroupVersion)
		}
	case *metav1.APIResourceList:
		for _, resource := range object.APIResources {
			offers = append(offers, resource.Name)
		}
	}
	slices.Sort(offers)
	return offers
}

// LostSince returns what earlier offered and d does not. Either may be nil.
func (d *Document) LostSince(earlier *Document) []string {
	if earlier == nil || d == earlier {
		return nil
	}
	if d == nil {
		return earlier.offers
	}
	var lost []string
	for _, offer := range earlier.offers {
		if _, found := slices.BinarySearch(d.offers, offer); !found {
			lost = append(lost, offer)
		}
	}
	return lost
}
