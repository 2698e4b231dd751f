package discovery

import (
	"context"
	"errors"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/cluster"
)

// View says which APIs upstream has under /apis. It is immutable, and a new one means that something changed.
type View struct {
	Versions map[schema.GroupVersion]Version
	// order holds each group's versions, the preferred one first.
	order    map[string][]string
	document *document
}

// Version is one group/version.
type Version struct {
	// Kinds maps each resource's plural name to its kind.
	Kinds map[string]string
	// Stale says that its backend is down. Kinds then holds what is remembered.
	Stale bool
}

// viewKey asks for protobuf, which is the cheapest form at both ends.
func viewKey() documentKey {
	const form = runtime.ContentTypeProtobuf + ";g=" + aggregatedGroup + ";as=" + aggregatedKind + ";v="
	return documentKey{path: "/apis", level: rootLevel, accept: form + "v2," + form + "v2beta1," + runtime.ContentTypeJSON}
}

// View returns the APIs after a check that started after the call, or else the last known and an error.
func (s *Store) View(ctx context.Context) (cache.Checked[*View], error) { return s.view.Get(ctx) }

// LastView returns the last known APIs, or nil.
func (s *Store) LastView() *View { return s.view.Last().Value }

func (s *Store) checkView(previous *View) (*View, error) {
	var earlier *document
	if previous != nil {
		earlier = previous.document
	} else if err := s.cluster.CheckStarted(s.ctx); errors.Is(err, cluster.ErrStarting) {
		// With nothing to compare it to, an incomplete list would erase what the snapshot remembers.
		return nil, err
	}
	current, err := s.fetchComplete(viewKey(), earlier)
	switch {
	case err != nil:
		return nil, err
	case current == nil:
		return nil, errors.New("the API server has no /apis")
	case current == earlier:
		return previous, nil
	}
	object, err := current.object(viewKey())
	if err != nil {
		return nil, err
	}
	list, aggregated := object.(*apidiscoveryv2.APIGroupDiscoveryList)
	if !aggregated {
		return nil, errors.New("the API server does not offer aggregated discovery, which came with Kubernetes 1.27")
	}

	for _, gv := range s.memory.observe(list) {
		s.lists.forget(gv)
	}
	view := &View{Versions: map[schema.GroupVersion]Version{}, order: map[string][]string{}, document: current}
	for _, group := range list.Items {
		for _, version := range group.Versions {
			gv := schema.GroupVersion{Group: group.Name, Version: version.Version}
			stale := version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale
			if stale {
				version, _ = s.memory.recall(gv)
			}
			view.Versions[gv] = Version{Kinds: kindsOf(version), Stale: stale}
			view.order[gv.Group] = append(view.order[gv.Group], gv.Version)
		}
	}
	return view, nil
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
