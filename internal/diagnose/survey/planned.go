package survey

import (
	"slices"
	"time"

	"breakwater.dev/breakwater/internal/diagnose"
)

// Offline returns the State of manifests on their own.
func Offline(planned *diagnose.State, now time.Time) *diagnose.State {
	state := plannedOnly(planned)
	state.Now = now
	state.Coverage.Read(diagnose.InputCRDs, diagnose.InputAPIServices, diagnose.InputWebhooks)
	state.Coverage.Skip("needs a cluster", diagnose.InputServices, diagnose.InputNamespaces, diagnose.InputKinds, diagnose.InputFields, diagnose.InputVersionUse)
	return &state
}

// plannedOnly starts a State from manifests. Nothing in them runs yet, so there
// is nothing to list, watch or fetch a schema from.
func plannedOnly(planned *diagnose.State) diagnose.State {
	state := *planned
	// Several surveys may start from the same manifests.
	state.Services, state.Workloads = slices.Clip(state.Services), slices.Clip(state.Workloads)
	state.APIServices = slices.Clone(state.APIServices)
	state.OnlyPlanned = true
	state.Coverage = diagnose.Coverage{}
	state.Coverage.Read(diagnose.InputHooks, diagnose.InputManifests)
	state.Coverage.Skip("applies once the manifests are installed",
		diagnose.InputDiscovery, diagnose.InputDefinitions, diagnose.InputSchemas,
		diagnose.InputLists, diagnose.InputCRDLists, diagnose.InputWrites)
	state.Coverage.Skip("run doctor drift on two renders", diagnose.InputRenders)
	return state
}

// addLive adds the live objects that no planned one will replace.
func addLive[T any](planned, live []T, object func(T) diagnose.Object) []T {
	replaced := map[diagnose.Object]bool{}
	for _, item := range planned {
		replaced[object(item).Identity()] = true
	}
	return slices.Concat(planned, slices.DeleteFunc(live, func(item T) bool { return replaced[object(item).Identity()] }))
}
