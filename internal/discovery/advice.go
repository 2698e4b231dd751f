package discovery

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/source"
)

// advice is how discovery should differ from upstream's. It is immutable.
type advice struct {
	key       adviceKey
	down      map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery
	withheld  map[schema.GroupVersionResource]bool
	preferred map[string]string // Group to version.
	notes     []source.Note
}

// adviceKey is equal for equal inputs.
type adviceKey struct {
	view             *View
	memory, webhooks uint64
	failures         string
}

// failure is a resource that cannot be listed at one version.
type failure struct {
	resource schema.GroupVersionResource
	cause    source.Cause
	detail   string
}

// advise takes the group/versions that are Stale in the document at hand, since one may have recovered after that was fetched.
func (s *Store) advise(failures []failure, stale []schema.GroupVersion) *advice {
	down, memoryGeneration := s.memory.down()
	for _, gv := range stale {
		if version, known := s.memory.recall(gv); known {
			down[gv] = version
		}
	}
	if !s.options.RememberUnavailable {
		down = nil
	}
	deadWebhooks, webhookGeneration := s.webhooks.failing()
	view := s.LastView()
	if view == nil || len(down)+len(failures)+len(deadWebhooks) == 0 {
		return &advice{}
	}
	slices.SortFunc(failures, func(a, b failure) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	key := adviceKey{view: view, memory: memoryGeneration, webhooks: webhookGeneration, failures: fmt.Sprint(failures, stale)}
	if earlier, found := s.advice.Get(key); found {
		return earlier.(*advice)
	}
	a := newAdvice(view, down, slices.Concat(failures, deadWebhooks), s.cluster.CRDs.Get)
	a.key = key
	s.advice.Add(key, a)
	return a
}

func newAdvice(view *View, down map[schema.GroupVersion]apidiscoveryv2.APIVersionDiscovery, failures []failure, crd func(name string) *cluster.CRD) *advice {
	a := &advice{down: down, withheld: map[schema.GroupVersionResource]bool{}, preferred: map[string]string{}}
	for gv := range down {
		a.notes = append(a.notes, source.Note{
			GroupVersion: gv, State: source.Remembered, Cause: source.Unavailable,
			Detail: "its backend is unavailable, so its last known kinds are advertised, without list and watch",
		})
	}

	unconvertible := map[string]map[string]*conversionFault{}
	for _, f := range failures {
		gv, plural := f.resource.GroupVersion(), f.resource.Resource
		if _, remembered := down[gv]; remembered || view.Versions[gv].Kinds[plural] == "" {
			continue
		}
		if f.cause != source.ConversionWebhook {
			a.withhold(f)
			continue
		}
		if unconvertible[gv.Group] == nil {
			unconvertible[gv.Group] = map[string]*conversionFault{}
		}
		fault := unconvertible[gv.Group][plural]
		if fault == nil {
			fault = &conversionFault{failure: f, works: onlyStoredVersion(crd(f.resource.GroupResource().String()))}
			unconvertible[gv.Group][plural] = fault
		}
		if fault.works == gv.Version {
			fault.works = ""
		}
	}
	for group, faults := range unconvertible {
		a.steer(view, group, slices.Collect(maps.Values(faults)))
	}
	slices.SortFunc(a.notes, func(a, b source.Note) int { return cmp.Compare(a.String(), b.String()) })
	return a
}

func (a *advice) withhold(f failure) {
	if !a.withheld[f.resource] {
		a.withheld[f.resource] = true
		a.note(f, f.resource.Version, "list and watch are not advertised")
	}
}

func (a *advice) note(f failure, version, action string) {
	a.notes = append(a.notes, source.Note{
		GroupVersion: schema.GroupVersion{Group: f.resource.Group, Version: version}, Resource: f.resource.Resource,
		State: source.Withheld, Cause: f.cause, Detail: action + ", because " + f.detail,
	})
}

// conversionFault is a CRD whose webhook is down.
type conversionFault struct {
	failure
	// works is the version that can be listed with no conversion, if there is one.
	works string
}

// onlyStoredVersion returns the version in which all of a CRD's objects are stored, or "".
func onlyStoredVersion(crd *cluster.CRD) string {
	if crd == nil || len(crd.Status.StoredVersions) != 1 {
		return ""
	}
	return crd.Status.StoredVersions[0]
}

// steer puts first the version that lets the most of a group's faulty kinds be
// listed, and withholds the others. The order is the group's, not each kind's.
func (a *advice) steer(view *View, group string, faults []*conversionFault) {
	servedAt := func(f *conversionFault, order []string) []string {
		return slices.DeleteFunc(slices.Clone(order), func(version string) bool {
			return view.Versions[schema.GroupVersion{Group: group, Version: version}].Kinds[f.resource.Resource] == ""
		})
	}
	best, most := view.order[group], -1
	for _, first := range view.order[group] {
		order := slices.Clone(view.order[group])
		moveToFront(order, func(version string) bool { return version == first })
		saved := 0
		for _, f := range faults {
			// A client takes each kind at the first version that has it.
			if servedAt(f, order)[0] == f.works {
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
		if versions[0] == f.works {
			if usual := servedAt(f, view.order[group])[0]; usual != f.works {
				a.note(f.failure, usual, "the stored version "+f.works+" is advertised as preferred")
			}
			continue
		}
		for _, version := range versions {
			if version != f.works {
				at := f.failure
				at.resource.Version = version
				a.withhold(at)
			}
		}
	}
}

// notesFor returns the notes that bear on one document.
func (a *advice) notesFor(key documentKey) (notes []source.Note) {
	if key.level == rootLevel {
		return a.notes
	}
	for _, note := range a.notes {
		if key.covers(note.GroupVersion) {
			notes = append(notes, note)
		}
	}
	return notes
}

// covers reports whether the document says anything about gv.
func (k documentKey) covers(gv schema.GroupVersion) bool {
	return k.level == rootLevel || k.level == groupLevel && k.gv.Group == gv.Group || k.level == versionLevel && k.gv == gv
}
