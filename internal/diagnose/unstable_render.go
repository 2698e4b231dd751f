package diagnose

import (
	"slices"
	"strings"
)

var unstableRender = Rule{
	ID:    "unstable-render",
	Doc:   "A chart gives different manifests each time it is rendered.",
	needs: []Input{InputRenders},
	check: func(p *ruleRun) {
		for _, drift := range p.Drifts {
			p.report(drift.Object.subject(), drift.finding())
		}
	},
}

func (d Drift) finding() Finding {
	finding := Finding{
		Severity: Error,
		Summary:  d.Object.String() + " differs between two renders",
		Objects:  []Object{d.Object},
		Impact:   "Argo CD renders the chart again and again, so the Application stays OutOfSync, and each sync replaces these values.",
		Remedy:   []Step{{Text: "Best, make the chart stable: pass the generated value in, or have a controller such as cert-manager create it."}},
	}
	for _, field := range d.Fields {
		finding.Evidence = append(finding.Evidence, field+" differs")
	}
	switch {
	case d.OnlyOnce:
		finding.Summary = d.Object.String() + " is in only one of two renders"
		finding.Evidence = []string{"The other render has no object of this kind and name"}
		finding.Impact = "Each sync creates a new object and prunes the last, and the Application stays OutOfSync."
		finding.Remedy = []Step{{Text: "Give the object a fixed name. ignoreDifferences cannot cover a name."}}
	case !d.Hook:
		finding.Remedy = append(finding.Remedy, Step{
			Text:    withCost("Or add this to the Application, so that Argo CD keeps the values of the first sync", IgnoreDifferencesCost),
			Snippet: IgnoreDifferences([]Drift{d}),
		})
	}
	if d.Hook {
		finding.Severity = Warning
		finding.Impact = "Argo CD does not compare hooks, so the Application stays Synced, but each sync runs with different values."
	}
	return finding
}

// IgnoreDifferencesCost is what is given up with the result of [IgnoreDifferences].
const IgnoreDifferencesCost = "Argo CD no longer applies or shows any change to these fields, not even one that you mean"

// ignoredDifference is an entry of an Application's ignoreDifferences.
type ignoredDifference struct {
	Group        string   `json:"group,omitempty"`
	Kind         string   `json:"kind"`
	Name         string   `json:"name"`
	Namespace    string   `json:"namespace,omitempty"`
	JSONPointers []string `json:"jsonPointers,omitempty"`
	JQPaths      []string `json:"jqPathExpressions,omitempty"`
	Managers     []string `json:"managedFieldsManagers,omitempty"`
}

type applicationPatch struct {
	Spec struct {
		IgnoreDifferences []ignoredDifference `json:"ignoreDifferences"`
		SyncPolicy        struct {
			SyncOptions []string `json:"syncOptions"`
		} `json:"syncPolicy"`
	} `json:"spec"`
}

// IgnoreDifferences returns the part of an Argo CD Application that hides the
// drifts, or "" if none of them can be hidden that way.
func IgnoreDifferences(drifts []Drift) string {
	var patch applicationPatch
	for _, d := range drifts {
		if d.OnlyOnce || d.Hook {
			continue
		}
		pointers := slices.Clone(d.Fields)
		for _, field := range d.Fields {
			// The live Secret has the same value under data.
			if rest, ok := strings.CutPrefix(field, "/stringData"); ok && d.Object.Group == "" && d.Object.Kind == "Secret" {
				pointers = append(pointers, "/data"+rest)
			}
		}
		slices.Sort(pointers)
		patch.Spec.IgnoreDifferences = append(patch.Spec.IgnoreDifferences,
			ignoredDifference{Group: d.Object.Group, Kind: d.Object.Kind, Name: d.Object.Name, Namespace: d.Object.Namespace, JSONPointers: slices.Compact(pointers)})
	}
	if len(patch.Spec.IgnoreDifferences) == 0 {
		return ""
	}
	// Without this option the diff is hidden, but a sync still replaces the values.
	patch.Spec.SyncPolicy.SyncOptions = []string{"RespectIgnoreDifferences=true"}
	return snippet(patch)
}
