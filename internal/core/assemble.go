package core

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

// sources is all that goes into one v2 document. It is immutable.
type sources struct {
	revision      uint64
	serverVersion string
	// limited says that the CRDs' schemas are among the groups.
	limited bool
	crds    map[string]*crdSource
	groups  map[string]*groupSource
}

// assembled is a v2 document and an account of what went into it.
type assembled struct {
	sources
	v2       *build.V2
	statuses []source.Status
	notes    []source.Note
}

// part is a fragment and what there is to say about it.
type part struct {
	// gv is empty for a source such as /version, which has no status.
	gv       schema.GroupVersion
	origin   source.Origin
	resource string
	fragment *openapi.Fragment
	built    time.Time
	// problem says why the fragment is a stand-in, if it is one.
	problem *source.Note
	// open says that the fragment names kinds and no more.
	open bool
}

func (c *Core) assemble(ctx context.Context, input sources) (*assembled, error) {
	parts, shadowed := input.parts()
	fragments := make([]*openapi.Fragment, len(parts))
	for i := range parts {
		fragments[i] = parts[i].fragment
	}
	v2, err := c.config.Builder.Assemble(input.serverVersion, fragments)
	if err != nil {
		return nil, err
	}
	a := &assembled{sources: input, v2: v2}
	a.statuses, a.notes = describe(parts, shadowed, v2)
	return a, c.prepareForms(ctx, v2)
}

// parts chooses the fragments. Where a CRD and an APIService serve the same resource, the APIService wins, since it gets
// the requests; while its backend has given no schema, the CRD's is the best guess. A pair that serves
// different resources, as OpenShift's do, is no clash, and the document has both.
func (in sources) parts() (parts []part, shadowed []source.Note) {
	parts = make([]part, 0, len(in.groups)+len(in.crds))
	for _, s := range in.groups {
		t := s.target
		p := part{gv: t.gv, origin: t.origin, fragment: s.fragment, built: s.built}
		if in.limited && s.document != nil && s.document.Title == build.CRDTitle {
			p.origin = source.CRD // A limited account can only guess the origin, until it has read the document.
		}
		hasStandIn := s.fragment != nil || !t.essential() && len(t.kinds) > 0
		if cause, err := s.problem(); err != nil && hasStandIn && !t.gv.Empty() {
			p.standIn(cause, err, slices.Sorted(maps.Values(t.kinds)))
		}
		if p.fragment != nil {
			parts = append(parts, p)
		}
	}
	if in.limited {
		return parts, nil
	}
	for _, s := range in.crds {
		names := s.summary.Spec.Names
		for name, version := range s.versions {
			p := part{gv: schema.GroupVersion{Group: s.summary.Spec.Group, Version: name}, origin: source.CRD, resource: names.Plural, built: version.built}
			if rival := in.groups[pathOf(p.gv)]; rival != nil && (rival.target.essential() || rival.target.kinds[names.Plural] != "") {
				if rival.target.origin == source.Aggregated {
					shadowed = append(shadowed, source.Note{
						GroupVersion: p.gv, Resource: p.resource, State: source.Repaired, Cause: source.Shadowed,
						Detail: "a CRD and an APIService both claim it, and the APIService gets the requests",
					})
				}
				if rival.fragment != nil {
					continue
				}
			}
			if version.fragment != nil {
				p.fragment = version.fragment.Fragment
			}
			if version.err != nil {
				p.standIn(source.InvalidSchema, version.err, []string{names.Kind})
			}
			if p.fragment != nil {
				parts = append(parts, p)
			}
		}
	}
	return parts, shadowed
}

// standIn leaves a part its last good fragment, or else gives it an open one for kinds.
func (p *part) standIn(cause source.Cause, err error, kinds []string) {
	detail := "its last good schema is served: "
	if p.fragment == nil {
		p.fragment, _ = openapi.Open(p.gv, kinds) // It has nothing in it for a parser to refuse.
		p.open, p.built, detail = true, time.Now(), "an open schema is served: "
	}
	p.problem = &source.Note{GroupVersion: p.gv, Resource: p.resource, State: source.Repaired, Cause: cause, Detail: detail + err.Error()}
}

func describe(parts []part, notes []source.Note, v2 *build.V2) ([]source.Status, []source.Note) {
	var statuses []source.Status
	position := map[schema.GroupVersion]int{}
	for _, p := range parts {
		if p.gv.Empty() {
			continue
		}
		if _, seen := position[p.gv]; !seen {
			position[p.gv] = len(statuses)
			statuses = append(statuses, source.Status{GroupVersion: p.gv, Origin: p.origin})
		}
		status := &statuses[position[p.gv]]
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
		status := &statuses[position[note.GroupVersion]]
		status.Notes = append(status.Notes, note)
	}
	return statuses, notes
}
