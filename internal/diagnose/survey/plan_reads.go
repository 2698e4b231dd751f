package survey

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"

	"breakwater.dev/breakwater/internal/diagnose"
)

// readKinds reads which kinds the cluster serves, in every version.
func (s *survey) readKinds(ctx context.Context) error {
	_, lists, err := discovery.NewDiscoveryClient(s.kube.Discovery().RESTClient()).ServerGroupsAndResourcesWithContext(ctx)
	failed, isPartial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !isPartial {
		return err
	}
	kinds := sets.New[schema.GroupVersionKind]()
	for _, list := range lists {
		for _, resource := range list.APIResources {
			if !strings.Contains(resource.Name, "/") {
				kinds.Insert(schema.FromAPIVersionAndKind(list.GroupVersion, resource.Kind))
			}
		}
	}
	s.record(func(state *diagnose.State) { state.Plan.LiveKinds, state.Plan.SilentAPIs = kinds, sets.KeySet(failed) })
	return nil
}

// readFields reads the live schema of each kind among the manifests. It reads OpenAPI v3, where one
// broken API costs only its own document.
func (s *survey) readFields(ctx context.Context) error {
	if err := s.requires(diagnose.InputKinds); err != nil {
		return err
	}
	wanted := map[schema.GroupVersion]sets.Set[string]{}
	for _, m := range s.Planned.Plan.Manifests {
		if gv := m.Kind().GroupVersion(); s.state.Plan.LiveKinds.Has(m.Kind()) || s.state.Plan.SilentAPIs.Has(gv) {
			if wanted[gv] == nil {
				wanted[gv] = sets.New[string]()
			}
			wanted[gv].Insert(m.Object.Kind)
		}
	}
	schemas := map[schema.GroupVersionKind]diagnose.Schema{}
	each(slices.Collect(maps.Keys(wanted)), func(gv schema.GroupVersion) {
		found, err := s.schemasOf(ctx, gv)
		s.miss(diagnose.InputFields, gv.String(), err)
		for kind := range wanted[gv] {
			if live, ok := found[gv.WithKind(kind)]; ok {
				s.record(func(*diagnose.State) { schemas[gv.WithKind(kind)] = live })
			} else if err == nil {
				s.miss(diagnose.InputFields, gv.String(), errors.New("its document lacks "+kind))
			}
		}
	})
	s.record(func(state *diagnose.State) { state.Plan.LiveSchemas = schemas })
	return nil
}

func (s *survey) schemasOf(ctx context.Context, gv schema.GroupVersion) (map[schema.GroupVersionKind]diagnose.Schema, error) {
	ctx, cancel := context.WithTimeout(ctx, pagePatience)
	defer cancel()
	body, err := s.get(ctx, "/openapi/v3"+diagnose.APIPath(gv), runtime.ContentTypeJSON)
	if err != nil {
		return nil, err
	}
	var document struct {
		Components struct {
			Schemas map[string]struct {
				apiextensionsv1.JSONSchemaProps
				Kinds []metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
			} `json:"schemas"`
		} `json:"components"`
	}
	if err := json.Unmarshal(body, &document); err != nil {
		return nil, fmt.Errorf("reading its OpenAPI document: %w", err)
	}
	schemas, definitions := map[schema.GroupVersionKind]diagnose.Schema{}, map[string]apiextensionsv1.JSONSchemaProps{}
	for name, definition := range document.Components.Schemas {
		definitions[name] = definition.JSONSchemaProps
		for _, kind := range definition.Kinds {
			schemas[schema.GroupVersionKind(kind)] = diagnose.Schema{Root: definition.JSONSchemaProps, Definitions: definitions}
		}
	}
	return schemas, nil
}

// upgradesOf pairs the live CRDs with the manifests that take a version from them.
func upgradesOf(live, planned []diagnose.CRD) (upgrades []diagnose.CRDUpgrade) {
	for _, crd := range planned {
		if i := slices.IndexFunc(live, func(l diagnose.CRD) bool { return l.Object.Name == crd.Object.Name }); i >= 0 {
			upgrade := diagnose.CRDUpgrade{Live: live[i], Planned: crd, Written: map[string][]diagnose.Object{}}
			if len(upgrade.Removed())+len(upgrade.Unserved()) > 0 {
				upgrades = append(upgrades, upgrade)
			}
		}
	}
	return upgrades
}

func (s *survey) readVersionUse(ctx context.Context) error {
	each(s.state.Plan.Upgrades, func(upgrade diagnose.CRDUpgrade) {
		s.miss(diagnose.InputVersionUse, upgrade.Live.Object.Name, s.readWriters(ctx, upgrade))
	})
	return s.requires(diagnose.InputCRDs)
}

// readWriters fills upgrade.Written from the metadata of the CRD's objects.
func (s *survey) readWriters(ctx context.Context, upgrade diagnose.CRDUpgrade) error {
	const pageSize, enough = 500, 10
	crd, served := upgrade.Live, upgrade.Live.Served()
	if len(served) == 0 {
		return errors.New("it serves no version")
	}
	// The stored version needs no conversion webhook.
	resource := schema.GroupVersionResource{Group: crd.Group, Version: served[0], Resource: crd.Plural}
	for _, version := range crd.Versions {
		if version.Served && version.Storage {
			resource.Version = version.Name
		}
	}
	options := metav1.ListOptions{Limit: pageSize}
	for range s.MaxPages {
		list, err := s.names.Resource(resource).List(ctx, options)
		if err != nil {
			return err
		}
		for _, item := range list.Items {
			object := diagnose.Object{Group: crd.Group, Kind: crd.Kind, Resource: crd.Plural, Namespace: item.Namespace, Name: item.Name, Owner: diagnose.OwnerOf(&item)}
			for _, entry := range item.ManagedFields {
				_, version, _ := strings.Cut(entry.APIVersion, "/")
				if written := upgrade.Written[version]; len(written) < enough && !slices.Contains(written, object) {
					upgrade.Written[version] = append(written, object)
				}
			}
		}
		if options.Continue = list.Continue; options.Continue == "" {
			return nil
		}
	}
	return fmt.Errorf("it has more than %s; raise --max-pages", diagnose.Counted(s.MaxPages, "page"))
}
