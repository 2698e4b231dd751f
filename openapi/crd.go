package openapi

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// FromCRD builds the fragment for one version of a CRD, as the API server would
// publish it. The caller chooses the versions: those served, of an established CRD.
func FromCRD(crd *apiextensionsv1.CustomResourceDefinition, version string) (*Fragment, error) {
	common, err := crdCommon()
	if err != nil {
		return nil, err
	}
	d, err := buildCRD(crd, version)
	if err != nil {
		return nil, err
	}
	own := func(kind schema.GroupVersionKind) bool { return kind.Group == crd.Spec.Group }
	for name, definition := range d.definitions {
		// Types such as ObjectMeta must be the cluster's, not those compiled in.
		if _, shared := common.references[name]; shared && !slices.ContainsFunc(kindsOf(&definition), own) {
			delete(d.definitions, name)
			d.borrowed = append(d.borrowed, name)
		}
	}
	maps.DeleteFunc(d.parameters, func(name string, _ spec.Parameter) bool { return common.parameters[name] })
	d.eachSchema(func(_ string, root *spec.Schema) {
		// The library compiled in publishes these, and the API servers that are tested do not.
		walk(root, func(s *spec.Schema) { s.Example, s.ExternalDocs = nil, nil })
	})
	d.repair()
	return d.fragment(crd.Spec.Group+"/"+crd.Spec.Names.Plural+"/"+version, crdRank)
}

func buildCRD(crd *apiextensionsv1.CustomResourceDefinition, version string) (*draft, error) {
	built, err := builder.BuildOpenAPIV2(crd, version, builder.Options{V2: true, IncludeSelectableFields: true})
	if err != nil {
		return nil, fmt.Errorf("building the schema of %s %s: %w", crd.Name, version, err)
	}
	return &draft{paths: built.Paths.Paths, definitions: built.Definitions, parameters: built.Parameters}, nil
}

// isMachinery reports whether a definition is one of those that every API server carries a copy of.
func isMachinery(name string) bool { return strings.HasPrefix(name, "io.k8s.apimachinery.") }

// commonPart is what all CRD fragments refer to and none holds.
type commonPart struct {
	// fragment has the shared parameters, and the shared definitions for a cluster that lacks one.
	fragment   *Fragment
	parameters map[string]bool
	// references gives, for each of its definitions, those that it refers to.
	references map[string][]string
	// roots are the definitions that a CRD's own paths and definitions refer to.
	roots []string
}

// crdCommon depends only on the libraries compiled in, so all clusters share it.
var crdCommon = sync.OnceValues(func() (*commonPart, error) {
	d, err := buildCRD(sampleCRD(), "v1")
	if err != nil {
		return nil, err
	}
	d.repair()
	all, err := d.fragment("", crdRank)
	if err != nil {
		return nil, err
	}

	common := &commonPart{parameters: map[string]bool{}, references: map[string][]string{}}
	var kept [sectionCount][]item
	for section := range sectionCount {
		items, err := all.data.Sections[section].items()
		if err != nil {
			return nil, err
		}
		for _, it := range items {
			references := slices.DeleteFunc(referencesIn(it.encoded[jsonForm]), isSample)
			if section == definitionSection && !isSample(it.Name) {
				common.references[it.Name] = references
				kept[section] = append(kept[section], it)
				continue
			}
			common.roots = append(common.roots, references...)
			if section == parameterSection {
				common.parameters[it.Name] = true
				kept[section] = append(kept[section], it)
			}
		}
		all.data.Sections[section] = newSection(kept[section])
	}
	slices.Sort(common.roots)
	common.fragment, common.roots = all, slices.Compact(common.roots)
	return common, nil
})

func isSample(definition string) bool { return strings.HasPrefix(definition, "example.sample.") }

// sampleCRD has every route that a CRD can have.
func sampleCRD() *apiextensionsv1.CustomResourceDefinition {
	return &apiextensionsv1.CustomResourceDefinition{Spec: apiextensionsv1.CustomResourceDefinitionSpec{
		Group: "sample.example",
		Scope: apiextensionsv1.NamespaceScoped,
		Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: "samples", Kind: "Sample", ListKind: "SampleList"},
		Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
			Name:   "v1",
			Served: true,
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object"}},
			Subresources: &apiextensionsv1.CustomResourceSubresources{
				Status: &apiextensionsv1.CustomResourceSubresourceStatus{},
				Scale:  &apiextensionsv1.CustomResourceSubresourceScale{},
			},
		}},
	}}
}

// BuilderID identifies the code that builds fragments. A stored fragment of a
// CRD may be assembled only under the ID that it was built with, since it
// leaves out what all CRDs share. Other fragments stay valid, though perhaps outdated.
func BuilderID() (string, error) {
	// revision goes up with every change to what a source is converted to.
	const revision = 1
	common, err := crdCommon()
	if err != nil {
		return "", err
	}
	sections := &common.fragment.data.Sections
	return fmt.Sprintf("%d-%x-%x", revision, sections[definitionSection].Digest[:8], sections[parameterSection].Digest[:8]), nil
}
