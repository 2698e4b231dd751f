// Package differential holds promise 8, never worse than direct. It runs real clients twice,
// directly and through the front, and compares what they achieved.
//
// Its tests do that under each fault that the test bed can inject, and the soak does it in each round.
package differential

import (
	"fmt"
	"maps"
	"slices"
)

// A Step is one thing that one client sets out to do.
type Step string

// The steps of a Run.
const (
	ArgoLoads       Step = "Argo CD's engine loads the cluster"
	ArgoSyncs       Step = "Argo CD's engine syncs"
	FluxApplies     Step = "Flux applies"
	HelmRenders     Step = "Helm renders"
	HelmInstalls    Step = "Helm installs"
	KubectlApplies  Step = "kubectl applies"
	KubectlLists    Step = "kubectl lists"
	KubectlExplains Step = "kubectl explains"
)

// An Outcome is how a step went.
type Outcome struct {
	// Error is empty if it succeeded.
	Error string
	// Capabilities is what a chart finds in .Capabilities.APIVersions.
	Capabilities []string
	// Watched holds the kinds that Argo CD's engine watches.
	Watched []string
}

// Results holds the outcome of each step.
type Results map[Step]Outcome

// Succeeded reports whether a step was run, and went well.
func (r Results) Succeeded(step Step) bool {
	outcome, ran := r[step]
	return ran && outcome.Error == ""
}

// Failed returns the steps that failed.
func (r Results) Failed() []Step { return slices.DeleteFunc(slices.Sorted(maps.Keys(r)), r.Succeeded) }

// Regressions describes each way in which the clients were worse off through the front.
func Regressions(direct, through Results) []string {
	var found []string
	for _, step := range slices.Sorted(maps.Keys(direct)) {
		if !direct.Succeeded(step) {
			continue
		}
		if !through.Succeeded(step) {
			found = append(found, fmt.Sprintf("%s directly, but not through the front: %s", step, through[step].Error))
			continue
		}
		// Argo CD prunes what a chart renders only for a capability that is gone.
		if lost := missing(direct[step].Capabilities, through[step].Capabilities); len(lost) > 0 {
			found = append(found, fmt.Sprintf("%s, but through the front Helm's capabilities lack %v", step, lost))
		}
		if lost := missing(direct[step].Watched, through[step].Watched); len(lost) > 0 {
			found = append(found, fmt.Sprintf("%s, but through the front it does not watch %v", step, lost))
		}
	}
	return found
}

func missing(wanted, got []string) []string {
	return slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return slices.Contains(got, name) })
}
