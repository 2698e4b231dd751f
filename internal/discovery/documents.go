package discovery

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

const (
	maxUsualDocuments = 16384
	// maxUnusualDocuments bounds the forms that a caller can make up, so that they push out no usual one.
	maxUnusualDocuments = 64
	// maxPatched is the number of patched copies kept of one document.
	maxPatched = 4
)

// document is what upstream last sent for one key.
type document struct {
	*cache.Document
	contentType string
	upstreamTag string
	fetched     time.Time
	digest      [sha256.Size]byte
	// offers holds, sorted, a name for each API and resource in it.
	offers []string
	// stale holds the group/versions that it marks Stale.
	stale   []schema.GroupVersion
	patches *lru.Cache // advice.key to *cache.Document
}

func newDocument(response cluster.Response, object runtime.Object) *document {
	d := &document{
		Document:    cache.NewDocument(response.ContentType, cache.Compress(response.Body)),
		contentType: response.ContentType, upstreamTag: response.Tag, digest: sha256.Sum256(response.Body),
		fetched: time.Now(), offers: offersOf(object), stale: staleIn(object), patches: lru.New(maxPatched),
	}
	if response.Tag != "" {
		d.Document = d.WithTag(response.Tag)
	}
	return d
}

func (d *document) object(key documentKey) (runtime.Object, error) {
	body, err := io.ReadAll(d.Reader())
	if err != nil {
		return nil, err
	}
	return decode(key, d.contentType, body)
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

// lostSince returns what earlier offered and d does not. Either may be nil.
func (d *document) lostSince(earlier *document) []string {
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

// documents keeps a revalidator for each key in use.
type documents struct {
	check func(documentKey, *document) (*document, error)

	mu             sync.Mutex
	usual, unusual *lru.Cache // documentKey to *cache.Revalidator[*document]
	// unproven holds keys that have yet to yield a document, so that made-up ones push out no real one.
	unproven *lru.Cache
}

func newDocuments(check func(documentKey, *document) (*document, error)) *documents {
	return &documents{check: check, usual: lru.New(maxUsualDocuments), unusual: lru.New(maxUnusualDocuments), unproven: lru.New(1024)}
}

func (d *documents) get(ctx context.Context, key documentKey) (cache.Checked[*document], error) {
	proven := d.unusual
	if key.isUsual() {
		proven = d.usual
	}
	d.mu.Lock()
	value, wasProven := proven.Get(key)
	if !wasProven {
		var found bool
		if value, found = d.unproven.Get(key); !found {
			value = cache.NewRevalidator(reply.Patience, func(previous *document) (*document, error) { return d.check(key, previous) })
			d.unproven.Add(key, value)
		}
	}
	d.mu.Unlock()

	checked, err := value.(*cache.Revalidator[*document]).Get(ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case checked.Value != nil && !wasProven:
		proven.Add(key, value)
		d.unproven.Remove(key)
	case checked.Value == nil && err == nil:
		proven.Remove(key)
		d.unproven.Remove(key)
	}
	return checked, err
}

// fetchComplete returns upstream's document, or nil if it has none. It does not believe a server that
// has lost APIs, or Breakwater's rights, while it is starting: it answers before it has loaded them.
func (s *Store) fetchComplete(key documentKey, previous *document) (*document, error) {
	current, err := s.fetch(key, previous)
	status := cluster.StatusOf(err)
	doubtful := err == nil && current.lostSince(previous) != nil ||
		previous != nil && (status == http.StatusForbidden || status == http.StatusUnauthorized || status == http.StatusServiceUnavailable)
	if !doubtful {
		return current, err
	}
	// A server that keeps /readyz to itself is taken at its word.
	if err := s.cluster.CheckStarted(s.ctx); err != nil && cluster.StatusOf(err) == 0 {
		return nil, err
	}
	// It may have finished starting since the first fetch.
	if current, err = s.fetch(key, previous); err != nil || key.level != rootLevel {
		return current, err
	}
	// An aggregated API leaves the list only with its APIService.
	for _, offer := range current.lostSince(previous) {
		if gv, err := schema.ParseGroupVersion(offer); err == nil && s.cluster.Origin(gv) == source.Aggregated && s.cluster.HasBackend(s.ctx, gv) {
			return nil, cluster.ErrStarting
		}
	}
	return current, nil
}

func (s *Store) fetch(key documentKey, previous *document) (*document, error) {
	request := cluster.Request{Path: key.path, Accept: key.accept, ClientAddress: key.clientAddress}
	if previous != nil && previous.upstreamTag != "" {
		request.Known = []string{previous.upstreamTag}
	}
	response, err := s.cluster.Fetch(s.ctx, request)
	switch {
	case err != nil:
		return nil, err
	case response.Status == http.StatusNotFound:
		return nil, nil
	case response.Status == http.StatusNotModified && previous == nil:
		return nil, errors.New("the API server answered " + key.path + " with 304, unasked")
	case response.Status == http.StatusNotModified,
		previous != nil && previous.digest == sha256.Sum256(response.Body) && previous.contentType == response.ContentType:
		return previous, nil
	}
	object, err := decode(key, response.ContentType, response.Body)
	if err != nil {
		return nil, err
	}
	return newDocument(response, object), nil
}
