package monitor

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/source"
)

// addSources turns what Breakwater did to the documents into the faults behind it.
func addSources(state *diagnose.State, sources []source.Status) {
	state.Coverage.Read(diagnose.InputSchemas, diagnose.InputDiscovery, diagnose.InputLists, diagnose.InputCRDLists)
	state.ServedAPIs = sets.New[schema.GroupVersion]()
	for _, status := range sources {
		gv := status.GroupVersion
		down := hasNote(status, source.Unavailable)
		if status.Bytes > 0 && !down {
			state.ServedAPIs.Insert(gv)
		}
		if i := slices.IndexFunc(state.APIServices, func(api diagnose.APIService) bool { return api.GroupVersion == gv }); i >= 0 {
			api := &state.APIServices[i]
			down = down || api.Unavailable != ""
			api.DiscoveryTook, api.Resources = status.DiscoveryTook, clashingResources(status, down)
		}
		defect := diagnose.SchemaDefect{GroupVersion: gv, WorkedAround: true, Missing: true}
		for _, note := range status.Notes {
			switch note.Cause {
			case source.InvalidSchema:
				defect.Problems, defect.Missing = append(defect.Problems, note.Detail), false
			case source.MissingSchema:
				// A dead API has no schema either, and its own finding.
				if !down {
					defect.Problems = append(defect.Problems, note.Detail)
				}
			case source.Unavailable:
				state.StaleAPIs = append(state.StaleAPIs, diagnose.StaleAPI{GroupVersion: gv, Remembered: true})
			}
		}
		if len(defect.Problems) > 0 {
			state.SchemaDefects = append(state.SchemaDefects, defect)
		}
	}
}

func hasNote(status source.Status, cause source.Cause) bool {
	return slices.ContainsFunc(status.Notes, func(note source.Note) bool { return note.Cause == cause })
}

// clashingResources returns those of an aggregated API's resources that a CRD has
// too, or nil if its schema has not shown which it has.
func clashingResources(status source.Status, down bool) sets.Set[string] {
	resources := sets.New[string]()
	for _, note := range status.Notes {
		if note.Cause == source.Shadowed {
			resources.Insert(note.Resource)
		}
	}
	if resources.Has("") || resources.Len() == 0 && (down || status.Origin != source.Aggregated || hasNote(status, source.MissingSchema)) {
		return nil
	}
	return resources
}

// addLists adds what forwarded lists have shown.
func addLists(state *diagnose.State, reports []source.ListReport) {
	lists := &state.Lists
	for _, r := range reports {
		failure := diagnose.ListFailure{
			Resource: r.Resource, Cause: r.Error, Caller: diagnose.CallerName(r.Account, r.Program), InConversion: r.Cause == source.ConversionWebhook,
			Withheld: r.Withheld, Blinds: r.Blinds, StaleCache: r.StaleCache, Obstacle: r.Obstacle,
		}
		switch r.Outcome {
		case source.ListFails:
			// A dead API has its own finding.
			if !slices.ContainsFunc(state.StaleAPIs, func(s diagnose.StaleAPI) bool { return s.GroupVersion == r.Resource.GroupVersion() }) {
				lists.Failures = append(lists.Failures, failure)
			}
		case source.ListUnwatchable:
			failure.Cause = cmp.Or(r.Error, "its list has no resourceVersion to start a watch from")
			lists.Unwatchable = append(lists.Unwatchable, failure)
		case source.ListForbidden:
			lists.Forbidden = append(lists.Forbidden, diagnose.ForbiddenList{Resource: r.Resource.GroupResource(), Namespace: r.Namespace, User: r.Account, Program: r.Program, Error: r.Error})
		case source.ListRecovered:
			lists.Recovered = append(lists.Recovered, diagnose.Recovery{Resource: r.Resource, Since: r.Since, User: r.Account, Program: r.Program})
		}
	}
}
