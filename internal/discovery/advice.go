package discovery

import (
	"cmp"
	"fmt"
	"maps"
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
	// StoredVersion is set if all objects of a CRD are stored in that version, which then needs no conversion.
	StoredVersion string
}

// Advice is how discovery should differ from the API server's. It is immutable.
type Advice struct {
	Notes []source.Note

	// fingerprint is equal for equal advice.
	fingerprint      string
	remembered       map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery
	withheld         map[schema.GroupVersionResource]bool
	preferred        map[string]string // Group to version.
	keepCapabilities bool
}

// Advise decides what to advertise. view may be nil.
func Advise(view *View, trouble Trouble) *Advice {
	if view == nil || len(trouble.Down)+len(trouble.Failures) == 0 {
		return &Advice{}
	}
	a := &Advice{
		remembered: map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery{}, withheld: map[schema.GroupVersionResource]bool{},
		preferred: map[string]string{}, keepCapabilities: trouble.KeepCapabilities,
	}
	for _, gv := range trouble.Down {
		if _, noted := a.remembered[gv]; noted || !view.Remembers(gv) {
			continue
		}
		a.remembered[gv] = view.lastGood[gv]
		a.Notes = append(a.Notes, source.Note{
			GroupVersion: gv, State: source.Remembered, Cause: source.Unavailable,
			Detail: "its backend is unavailable, so its last known kinds are advertised, without list and watch",
		})
	}

	unconvertible := map[string]map[string]*Failure{} // By group, then resource.
	for _, f := range trouble.Failures {
		gv, plural := f.Resource.GroupVersion(), f.Resource.Resource
		if _, remembered := a.remembered[gv]; remembered || !view.Offers(f.Resource) {
			continue
		}
		if f.Cause != source.ConversionWebhook {
			a.withhold(f)
			continue
		}
		if unconvertible[gv.Group] == nil {
			unconvertible[gv.Group] = map[string]*Failure{}
		}
		first := cmp.Or(unconvertible[gv.Group][plural], &f)
		if unconvertible[gv.Group][plural] = first; first.StoredVersion == gv.Version {
			first.StoredVersion = ""
		}
	}
	for group, faults := range unconvertible {
		a.steer(view, group, slices.Collect(maps.Values(faults)))
	}
	slices.SortFunc(a.Notes, func(a, b source.Note) int { return cmp.Compare(a.String(), b.String()) })
	a.fingerprint = fmt.Sprint(view.document.digest, a.keepCapabilities, a.preferred, a.Notes)
	return a
}

func (a *Advice) withhold(f Failure) {
	if !a.withheld[f.Resource] {
		a.withheld[f.Resource] = true
		a.note(f, f.Resource.Version, "list and watch are not advertised")
	}
}

func (a *Advice) note(f Failure, version, action string) {
	a.Notes = append(a.Notes, source.Note{
		GroupVersion: schema.GroupVersion{Group: f.Resource.Group, Version: version}, Resource: f.Resource.Resource,
		State: source.Withheld, Cause: f.Cause, Detail: action + ", because " + f.Detail,
	})
}

// steer puts first the version that lets the most of a group's faulty kinds be
// listed, and withholds the others. The order is the group's, not each kind's.
func (a *Advice) steer(view *View, group string, faults []*Failure) {
	servedAt := func(f *Failure, order []string) []string {
		return slices.DeleteFunc(slices.Clone(order), func(version string) bool {
			return !view.Offers(schema.GroupVersionResource{Group: group, Version: version, Resource: f.Resource.Resource})
		})
	}
	best, most := view.order[group], -1
	for _, first := range view.order[group] {
		order := slices.Clone(view.order[group])
		moveToFront(order, func(version string) bool { return version == first })
		saved := 0
		for _, f := range faults {
			// A client takes each kind at the first version that has it.
			if servedAt(f, order)[0] == f.StoredVersion {
				saved++
			}
		}
		if saved > most {
			best, most = order, saved
		}
	}
	if best[0] != view.order[group][0] {
		a.preferred[group] = best[0]
	}

	for _, f := range faults {
		versions := servedAt(f, best)
		if versions[0] == f.StoredVersion {
			if usual := servedAt(f, view.order[group])[0]; usual != f.StoredVersion {
				a.note(*f, usual, "the stored version "+f.StoredVersion+" is advertised as preferred")
			}
			continue
		}
		for _, version := range versions {
			if version != f.StoredVersion {
				at := *f
				at.Resource.Version = version
				a.withhold(at)
			}
		}
	}
}

// NotesFor returns the notes that bear on one document.
func (a *Advice) NotesFor(key Key) (notes []source.Note) {
	for _, note := range a.Notes {
		if key.Covers(note.GroupVersion) {
			notes = append(notes, note)
		}
	}
	return notes
}
