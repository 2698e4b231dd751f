package survey

import (
	"context"
	"errors"
	"slices"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"breakwater.dev/breakwater/internal/diagnose"
)

// The two versions of aggregated discovery have the same fields.
const acceptDiscovery = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList," +
	"application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList"

// kind is a resource that Argo CD would list: it has list and watch, in the most preferred version that has it.
type kind struct {
	resource   schema.GroupVersionResource
	name       string
	namespaced bool
}

func (s *survey) readDiscovery(ctx context.Context) ([]kind, error) {
	var kinds []kind
	s.state.ServedAPIs = sets.New[schema.GroupVersion]()
	for _, root := range []string{"/api", "/apis"} {
		var list apidiscoveryv2.APIGroupDiscoveryList
		if err := s.getJSON(ctx, root, acceptDiscovery, &list); err != nil {
			return kinds, err
		}
		if list.Kind != "APIGroupDiscoveryList" {
			return kinds, errors.New("the API server has no aggregated discovery")
		}
		for _, group := range list.Items {
			kinds = append(kinds, s.addGroup(group)...)
		}
	}
	return kinds, nil
}

// addGroup relies on the versions coming in the order of preference.
func (s *survey) addGroup(group apidiscoveryv2.APIGroupDiscovery) (kinds []kind) {
	seen := sets.New[string]()
	for _, version := range group.Versions {
		gv := schema.GroupVersion{Group: group.Name, Version: version.Version}
		if version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale {
			s.state.StaleAPIs = append(s.state.StaleAPIs, diagnose.StaleAPI{GroupVersion: gv})
			continue
		}
		for _, resource := range version.Resources {
			s.state.ServedAPIs.Insert(gv)
			if !seen.Has(resource.Resource) && resource.ResponseKind != nil && slices.Contains(resource.Verbs, "list") && slices.Contains(resource.Verbs, "watch") {
				kinds = append(kinds, kind{gv.WithResource(resource.Resource), resource.ResponseKind.Kind, resource.Scope == apidiscoveryv2.ScopeNamespace})
			}
			seen.Insert(resource.Resource)
		}
	}
	return kinds
}

// resourcesOf reads the discovery of one group/version, which for an aggregated API comes from its own server.
func (s *survey) resourcesOf(ctx context.Context, gv schema.GroupVersion) (sets.Set[string], error) {
	ctx, cancel := context.WithTimeout(ctx, pagePatience)
	defer cancel()
	var list metav1.APIResourceList
	if err := s.getJSON(ctx, diagnose.APIPath(gv), runtime.ContentTypeJSON, &list); err != nil {
		return nil, err
	}
	names := sets.New[string]()
	for _, resource := range list.APIResources {
		names.Insert(resource.Name)
	}
	return names, nil
}

// discoveryAnswer is how an aggregated API answered for its group/version.
type discoveryAnswer struct {
	resources sets.Set[string]
	took      time.Duration
}

// askAggregatedAPIs returns one answer for each of the State's APIServices. An API
// that gives none is left to the rules on unavailable APIs.
func (s *survey) askAggregatedAPIs(ctx context.Context) []discoveryAnswer {
	answers := make([]discoveryAnswer, len(s.state.APIServices))
	var live []int
	for i, api := range s.state.APIServices {
		if api.Object.File == "" && api.Unavailable == "" {
			live = append(live, i)
		}
	}
	timed := func(gv schema.GroupVersion) discoveryAnswer {
		started := time.Now()
		resources, _ := s.resourcesOf(ctx, gv)
		return discoveryAnswer{resources, time.Since(started)}
	}
	each(live, func(i int) {
		gv := s.state.APIServices[i].GroupVersion
		if answers[i] = timed(gv); answers[i].took >= diagnose.SlowDiscovery {
			// One late answer may be chance, and a slow API server or network is not this API's fault.
			answers[i].took = min(answers[i].took, timed(gv).took) - timed(schema.GroupVersion{Version: "v1"}).took
		}
	})
	return answers
}
