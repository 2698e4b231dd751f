package survey

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/diagnose"
)

const (
	// listPatience is how long a list of one object may take before it counts as hanging.
	listPatience = 8 * time.Second

	// The two versions of aggregated discovery have the same fields.
	acceptDiscovery = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList," +
		"application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList"
	acceptMetadata = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadataList,application/json"
)

// discovered holds the resources that Argo CD would list: those with list and watch.
type discovered map[schema.GroupVersion][]string

func (s *survey) readDiscovery(ctx context.Context, into *discovered) error {
	body, err := s.get(ctx, "/apis", acceptDiscovery)
	if err != nil {
		return err
	}
	var list apidiscoveryv2.APIGroupDiscoveryList
	if err := json.Unmarshal(body, &list); err != nil {
		return err
	}
	if list.Kind != "APIGroupDiscoveryList" {
		return errors.New("the API server has no aggregated discovery")
	}
	*into = discovered{}
	for _, group := range list.Items {
		for _, version := range group.Versions {
			gv := schema.GroupVersion{Group: group.Name, Version: version.Version}
			if version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale {
				s.state.StaleAPIs = append(s.state.StaleAPIs, diagnose.StaleAPI{GroupVersion: gv})
				continue
			}
			for _, resource := range version.Resources {
				if slices.Contains(resource.Verbs, "list") && slices.Contains(resource.Verbs, "watch") {
					(*into)[gv] = append((*into)[gv], resource.Resource)
				}
			}
		}
	}
	return nil
}

func (s *survey) listAggregated(ctx context.Context, advertised discovered) error {
	var resources []schema.GroupVersionResource
	for _, api := range s.state.APIServices {
		if api.Unavailable == "" {
			for _, resource := range advertised[api.GroupVersion] {
				resources = append(resources, api.GroupVersion.WithResource(resource))
			}
		}
	}
	s.listEach(ctx, diagnose.InputAPILists, resources)
	return s.requires(diagnose.InputDiscovery, diagnose.InputAPIServices)
}

// listConverted lists every served version: whichever version the first object
// is stored in, another needs the webhook.
func (s *survey) listConverted(ctx context.Context) error {
	aggregated := map[schema.GroupVersion]bool{}
	for _, api := range s.state.APIServices {
		aggregated[api.GroupVersion] = true
	}
	var resources []schema.GroupVersionResource
	for _, crd := range s.state.CRDs {
		for _, version := range crd.Served() {
			gv := schema.GroupVersion{Group: crd.Group, Version: version}
			if crd.Converts() && !crd.Established.IsZero() && !aggregated[gv] {
				resources = append(resources, gv.WithResource(crd.Plural))
			}
		}
	}
	s.listEach(ctx, diagnose.InputCRDLists, resources)
	return nil
}

func (s *survey) listEach(ctx context.Context, input diagnose.Input, resources []schema.GroupVersionResource) {
	converted := input == diagnose.InputCRDLists
	lists := make([]*listResult, len(resources))
	for i, resource := range resources {
		lists[i] = &listResult{resource: resource}
	}
	each(lists, func(list *listResult) { list.cause, list.err = s.listOne(ctx, list.resource, converted) })
	for _, list := range lists {
		answered := func(other *listResult) bool {
			return other.resource.GroupResource() == list.resource.GroupResource() && other.cause == "" && other.err == nil
		}
		// A slow API server would hang in every version, and a webhook only in those that need it.
		if errors.Is(list.err, errListHangs) && (!converted || slices.ContainsFunc(lists, answered)) {
			list.cause, list.err = list.err.Error(), nil
		}
		s.miss(input, fmt.Sprintf("%s (%s)", list.resource.GroupResource(), list.resource.Version), list.err)
		if list.cause != "" {
			s.record(func(state *diagnose.State) {
				state.ListFailures = append(state.ListFailures, diagnose.ListFailure{Resource: list.resource, Cause: list.cause})
			})
		}
	}
}

type listResult struct {
	resource schema.GroupVersionResource
	cause    string
	err      error
}

var errListHangs = errors.New("no answer in " + listPatience.String())

// listOne returns the cause if the resource is at fault, and an error if the
// attempt alone says nothing about it: we were refused, throttled or out of time.
func (s *survey) listOne(ctx context.Context, resource schema.GroupVersionResource, converted bool) (string, error) {
	attempt, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	err := s.kube.Discovery().RESTClient().Verb(http.MethodGet).
		AbsPath("/apis", resource.Group, resource.Version, resource.Resource).Param("limit", "1").
		SetHeader("Accept", acceptMetadata).MaxRetries(2).Do(attempt).Error()
	var status apierrors.APIStatus
	switch {
	case err == nil:
		return "", nil
	case ctx.Err() != nil:
		return "", ctx.Err()
	case converted && strings.Contains(err.Error(), "conversion webhook"):
		return err.Error(), nil
	case attempt.Err() != nil:
		return "", errListHangs
	case converted, apierrors.IsForbidden(err), apierrors.IsUnauthorized(err), apierrors.IsTooManyRequests(err), !errors.As(err, &status):
		return "", err
	}
	return err.Error(), nil
}
