package discovery

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// memory holds the last known resources of each group/version, and which are down.
type memory struct {
	mu       sync.RWMutex
	lastGood map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery
	// stale is upstream's verdict, which can take 30 seconds.
	stale map[schema.GroupVersion]bool
	// refused holds those whose legacy document has failed meanwhile.
	refused map[schema.GroupVersion]bool
	// generation moves with every change.
	generation uint64
}

func newMemory() *memory {
	return &memory{lastGood: map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery{}, refused: map[schema.GroupVersion]bool{}}
}

// observe takes in a complete list, and returns the group/versions that have come back or gone.
// One whose APIService is deleted leaves the list, and is forgotten.
func (m *memory) observe(list *apidiscoveryv2.APIGroupDiscoveryList) (reset []schema.GroupVersion) {
	m.mu.Lock()
	defer m.mu.Unlock()
	lastGood, stale := map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery{}, map[schema.GroupVersion]bool{}
	for _, group := range list.Items {
		for _, version := range group.Versions {
			gv := schema.GroupVersion{Group: group.Name, Version: version.Version}
			if version.Freshness != apidiscoveryv2.DiscoveryFreshnessStale {
				lastGood[gv] = version
				continue
			}
			stale[gv] = true
			if earlier, known := m.lastGood[gv]; known {
				lastGood[gv] = earlier
			}
		}
	}
	for gv := range m.lastGood {
		if _, kept := lastGood[gv]; !kept || m.stale[gv] && !stale[gv] {
			reset = append(reset, gv)
			delete(m.refused, gv)
		}
	}
	m.lastGood, m.stale = lastGood, stale
	m.generation++
	return reset
}

func (m *memory) recall(gv schema.GroupVersion) (apidiscoveryv2.APIVersionDiscovery, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	version, known := m.lastGood[gv]
	return version, known
}

func (m *memory) setRefusing(gv schema.GroupVersion, refusing bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refused[gv] == refusing {
		return
	}
	m.generation++
	if delete(m.refused, gv); refusing {
		m.refused[gv] = true
	}
}

func (m *memory) refusing() []schema.GroupVersion {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Keys(m.refused))
}

func (m *memory) isDown(gv schema.GroupVersion) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.stale[gv] || m.refused[gv]
}

// down returns the last known resources of the group/versions that are down.
func (m *memory) down() (map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery, uint64) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	down := map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery{}
	for _, failing := range []map[schema.GroupVersion]bool{m.stale, m.refused} {
		for gv := range failing {
			if version, known := m.lastGood[gv]; known {
				down[gv] = version
			}
		}
	}
	return down, m.generation
}

func (m *memory) export() (map[schema.GroupVersion][]byte, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	encoded := make(map[schema.GroupVersion][]byte, len(m.lastGood))
	for gv, version := range m.lastGood {
		var err error
		if encoded[gv], err = version.Marshal(); err != nil {
			return nil, fmt.Errorf("encoding the resources of %s: %w", gv, err)
		}
	}
	return encoded, nil
}

func (m *memory) restore(encoded map[schema.GroupVersion][]byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for gv, content := range encoded {
		var version apidiscoveryv2.APIVersionDiscovery
		if err := version.Unmarshal(content); err != nil {
			return fmt.Errorf("decoding the resources of %s: %w", gv, err)
		}
		m.lastGood[gv] = version
	}
	m.generation++
	return nil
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
