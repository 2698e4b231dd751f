package schema

import (
	"cmp"
	"slices"
	"time"

	kube "k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

// part is a fragment and what there is to say about it.
type part struct {
	// gv is empty for a source such as /version, which has no status.
	gv       kube.GroupVersion
	origin   source.Origin
	resource string
	fragment *openapi.Fragment
	built    time.Time
	// problem says why the fragment is a stand-in, if it is one.
	problem *source.Note
	// open says that the fragment names kinds and no more.
	open bool
}

func (s *Schema) assemble() (*assembled, error) {
	defer observeSince(s.metrics.assembly, time.Now())
	// Read first, so that a change during the assembly is not taken for part of it.
	a := &assembled{inputs: s.inputs()}
	parts, shadowed := chooseParts(s.groups.parts(), s.crds.parts())
	fragments := make([]*openapi.Fragment, len(parts))
	for i := range parts {
		fragments[i] = parts[i].fragment
	}
	var err error
	if a.v2, err = s.assembler.Assemble(a.inputs.serverVersion, fragments); err != nil {
		return nil, err
	}
	// client-go asks for this form, so it is made before anyone waits for it.
	if _, err := a.v2.Protobuf(); err != nil {
		return nil, err
	}
	a.sources, a.notes = describe(parts, shadowed, a.v2)
	return a, nil
}

// chooseParts lets an APIService win over a CRD on its group/version, since it
// gets the requests. While the backend has given no schema, the CRD's is the best guess.
func chooseParts(groups, crds []part) (chosen []part, shadowed []source.Note) {
	claimed := map[kube.GroupVersion]part{}
	for _, p := range groups {
		claimed[p.gv] = p
	}
	chosen = append(make([]part, 0, len(groups)+len(crds)), groups...)
	for _, p := range crds {
		winner, contested := claimed[p.gv]
		if !contested || winner.open {
			chosen = append(chosen, p)
		}
		if contested && winner.origin == source.Aggregated {
			shadowed = append(shadowed, source.Note{
				GroupVersion: p.gv, Resource: p.resource, State: source.Repaired, Cause: source.Shadowed,
				Detail: "a CRD and an APIService both claim it, and the APIService gets the requests",
			})
		}
	}
	return chosen, shadowed
}

func describe(parts []part, notes []source.Note, v2 *openapi.V2) ([]source.Status, []source.Note) {
	var sources []source.Status
	position := map[kube.GroupVersion]int{}
	for _, p := range parts {
		if p.gv.Empty() {
			continue
		}
		if _, seen := position[p.gv]; !seen {
			position[p.gv] = len(sources)
			sources = append(sources, source.Status{GroupVersion: p.gv, Origin: p.origin})
		}
		status := &sources[position[p.gv]]
		status.Bytes += p.fragment.Size()
		if p.built.After(status.Updated) {
			status.Updated = p.built
		}
		if p.problem != nil {
			notes = append(notes, *p.problem)
		}
		repairs := p.fragment.Repairs()
		if !p.open {
			repairs = append(repairs, v2.Conflicts[p.fragment]...)
		}
		for _, repair := range repairs {
			notes = append(notes, source.Note{GroupVersion: p.gv, Resource: p.resource, State: source.Repaired, Cause: source.InvalidSchema, Detail: repair})
		}
	}
	slices.SortFunc(notes, func(a, b source.Note) int { return cmp.Compare(a.String(), b.String()) })
	for _, note := range notes {
		status := &sources[position[note.GroupVersion]]
		status.Notes = append(status.Notes, note)
	}
	return sources, notes
}
