package diagnose

import (
	"slices"
	"unique"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// InputKinds is discovery, as far as manifests need it.
	InputKinds Input = "the cluster's kinds"
	// InputFields is OpenAPI v3, for the kinds of manifests.
	InputFields Input = "schemas of the manifests' kinds"
	// InputVersionUse is the live CRDs from which manifests take a version, and their objects.
	InputVersionUse Input = "objects of the CRDs that lose a version"
)

// Plan is what the rules need to foresee whether manifests can be applied.
type Plan struct {
	Manifests []Manifest
	// Schemas holds the served versions of the CRDs among the manifests. Each is a JSONSchemaProps
	// in protobuf, which is several times smaller than the struct. Few are ever decoded.
	Schemas map[schema.GroupVersionKind][]byte
	// ServerSide is true if the user says that the manifests are applied server-side.
	ServerSide bool

	// The rest is read from one cluster.

	// LiveKinds is nil unless discovery was read. It lacks the kinds of SilentAPIs, whose discovery failed.
	LiveKinds   sets.Set[schema.GroupVersionKind]
	SilentAPIs  sets.Set[schema.GroupVersion]
	LiveSchemas map[schema.GroupVersionKind]Schema
	Upgrades    []CRDUpgrade
}

// Manifest is one object that a sync would apply.
type Manifest struct {
	Object  Object
	Version string
	IsHook  bool
	// SyncOptions is Argo CD's annotation.
	SyncOptions string
	// AnnotationBytes is the size of its own annotations. CopyBytes is that of the one in which client-side
	// apply keeps a copy of the object; it is zero if the object is far too small for that to matter.
	AnnotationBytes, CopyBytes int
	// Shape is its JSON with null for every string, number and boolean. Most objects share theirs with others.
	Shape unique.Handle[string]
}

// Kind returns the object's group, version and kind.
func (m Manifest) Kind() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: m.Object.Group, Version: m.Version, Kind: m.Object.Kind}
}

// SyncOptionsAnnotation holds Argo CD's sync options for one object.
const SyncOptionsAnnotation = "argocd.argoproj.io/sync-options"

func (m Manifest) hasSyncOption(option string) bool { return listsAny(m.SyncOptions, option) }

func syncOptionSnippet(option string) string {
	return "metadata:\n  annotations:\n    " + SyncOptionsAnnotation + ": " + option
}

func (p Plan) appliesServerSide(m Manifest) bool {
	return (p.ServerSide || m.hasSyncOption("ServerSideApply=true")) && !m.hasSyncOption("ServerSideApply=false")
}

// Schema is the schema of one kind, with the definitions that it may refer to.
type Schema struct {
	Root        apiextensionsv1.JSONSchemaProps
	Definitions map[string]apiextensionsv1.JSONSchemaProps
}

// plannedCRDs returns the CRDs among the manifests, by the kind that each defines.
func (s *State) plannedCRDs() map[schema.GroupKind]CRD {
	crds := map[schema.GroupKind]CRD{}
	for _, crd := range s.CRDs {
		if crd.Object.planned() {
			crds[schema.GroupKind{Group: crd.Group, Kind: crd.Kind}] = crd
		}
	}
	return crds
}

// CRDUpgrade is a live CRD and the manifest that replaces it.
type CRDUpgrade struct {
	Live, Planned CRD
	// Written holds, by version, some live objects whose managedFields say that they were written in it.
	Written map[string][]Object
}

// Unserved returns the versions that clients can use now, and no longer can afterwards.
func (u CRDUpgrade) Unserved() []string {
	return slices.DeleteFunc(u.Live.Served(), func(version string) bool { return slices.Contains(u.Planned.Served(), version) })
}

// Removed returns the versions that leave the CRD altogether.
func (u CRDUpgrade) Removed() (versions []string) {
	for _, version := range u.Live.Versions {
		if !u.Planned.hasVersion(version.Name) {
			versions = append(versions, version.Name)
		}
	}
	return versions
}

func (c CRD) hasVersion(name string) bool {
	return slices.ContainsFunc(c.Versions, func(version CRDVersion) bool { return version.Name == name })
}
