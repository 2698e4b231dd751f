package discovery

import (
	"cmp"
	"fmt"
	"slices"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/source"
)

// Trouble is what is wrong with a cluster's APIs, as one caller meets it.
type Trouble struct {
	// Down holds the aggregated APIs that cannot give their own discovery.
	Down     []schema.GroupVersion
	Failures []Failure
	// KeepCapabilities is for Argo CD, which takes Helm's capabilities from the verbs in discovery.
	KeepCapabilities bool
}

// Failure is a resource that cannot be listed at one version.
type Failure struct {
	Resource schema.GroupVersionResource
	Cause    source.Cause
	// Detail goes into a Warning header, so it names no object.
	Detail string
	// StoredVersion, if set, needs no conversion and becomes the group's preferred version. Otherwise the resource is withheld.
	StoredVersion string
}

// Advice is how discovery should differ from the API server's. It is immutable.
type Advice struct {
	Notes []source.Note

	// fingerprint is equal for equal advice.
	fingerprint      string
	remembered       map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery
	withheld         map[schema.GroupResource]bool
	preferred        map[string]string // Group to version.
	keepCapabilities bool
}

// Advise decides what to advertise. catalog may be nil.
func Advise(catalog *Catalog, trouble Trouble) *Advice {
	if catalog == nil || len(trouble.Down)+len(trouble.Failures) == 0 {
		return &Advice{}
	}
	a := &Advice{
		remembered: map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery{}, withheld: map[schema.GroupResource]bool{},
		preferred: map[string]string{}, keepCapabilities: trouble.KeepCapabilities,
	}
	for _, gv := range trouble.Down {
		if _, noted := a.remembered[gv]; noted || !catalog.Remembers(gv) {
			continue
		}
		a.remembered[gv] = catalog.lastGood[gv]
		a.Notes = append(a.Notes, source.Note{
			GroupVersion: gv, State: source.Remembered, Cause: source.Unavailable,
			Detail: "its backend is unavailable, so its last known kinds are advertised, without list and watch",
		})
	}

	for _, f := range trouble.Failures {
		resource := f.Resource.GroupResource()
		if _, remembered := a.remembered[f.Resource.GroupVersion()]; remembered || !catalog.Offers(f.Resource) {
			continue
		}
		action := "list and watch are not advertised to Argo CD"
		if f.StoredVersion != "" {
			a.preferred[resource.Group], action = f.StoredVersion, "the stored version "+f.StoredVersion+" is advertised to Argo CD as preferred"
		} else {
			a.withheld[resource] = true // At every version, since a client takes the first that it finds.
		}
		a.Notes = append(a.Notes, source.Note{
			GroupVersion: f.Resource.GroupVersion(), Resource: resource.Resource, State: source.Withheld, Cause: f.Cause, Detail: action + ", because " + f.Detail,
		})
	}
	slices.SortFunc(a.Notes, func(a, b source.Note) int { return cmp.Compare(a.String(), b.String()) })
	a.Notes = slices.Compact(a.Notes)
	a.fingerprint = fmt.Sprint(catalog.document.digest, a.keepCapabilities, a.preferred, a.Notes)
	return a
}

// NotesFor returns the notes that bear on one document.
func (a *Advice) NotesFor(key Key) (notes []source.Note) {
	for _, note := range a.Notes {
		if key.Covers(note.GroupVersion) || note.State == source.Withheld && key.level == versionLevel && key.gv.Group == note.GroupVersion.Group {
			notes = append(notes, note)
		}
	}
	return notes
}
