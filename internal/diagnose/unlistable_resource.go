package diagnose

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// AgentPageSize is how many objects Argo CD asks for at a time.
const AgentPageSize = 500

var unlistableResource = Rule{
	ID:    "unlistable-resource",
	Doc:   "Discovery offers a kind, but its list does not reach the last page.",
	needs: []Input{InputLists},
	check: checkUnlistableResource,
}

func checkUnlistableResource(p *ruleRun) {
	failures := slices.DeleteFunc(slices.Clone(p.Lists.Failures), func(failure ListFailure) bool {
		return slices.ContainsFunc(p.CRDs, func(crd CRD) bool { return crd.failsInConversion(failure) })
	})
	for gv, failures := range byAPI(failures) {
		finding := Finding{
			Severity: Error,
			Summary:  describeResources(failures) + " cannot be listed",
			Objects:  p.definitionsOf(failures),
			Evidence: listEvidence(failures),
			Impact:   "Argo CD lists every kind that discovery offers, and one failed list fails the whole cluster.",
			Remedy: []Step{{
				Text:    "Mend the cause that the error names. This lists as Argo CD does:",
				Command: p.listCommand(failures[0].Resource),
			}},
		}
		if api, ok := p.apiService(gv); ok {
			finding.Remedy = []Step{p.inspectBackend(api.Service), p.unregister(api, "If you can do without it")}
		} else if len(finding.Objects) > 0 {
			finding.Remedy = append(finding.Remedy, Step{Text: "If the error names a version that the CRD has dropped, add that version back with served: false, and rewrite the objects."})
		} else {
			finding.Remedy = append(finding.Remedy, Step{Text: "If the API server cannot decrypt an object, put the old key back in its EncryptionConfiguration, and rewrite the objects."})
		}
		p.report(apiName(gv), withEffectOnArgoCD(finding, failures))
	}
	p.reportRecoveries()
}

// withEffectOnArgoCD says what a running Breakwater has seen the failures do, in place of what they may do.
func withEffectOnArgoCD(finding Finding, failures []ListFailure) Finding {
	switch {
	case slices.ContainsFunc(failures, func(f ListFailure) bool { return f.StaleCache && !f.Withheld }):
		finding.Impact = "Argo CD keeps failing to watch this kind, and does not show that. Applications with such objects stay Synced and Healthy " +
			"on a stale cache, so their drift is not healed. Do not trust their status until this is mended. Argo CD then catches up by itself."
	case slices.ContainsFunc(failures, func(f ListFailure) bool { return f.Blinds }):
		finding.Impact = "Applications with objects of this kind wait, and cannot be deleted. All others go on. Argo CD catches up by itself once this is mended."
		finding.Remedy = append(finding.Remedy, Step{Text: withCost("If the fix is in one of the Applications that wait, set the chart value hold.deployAnyway, or --withheld-applications=deploy",
			"Argo CD neither prunes these objects nor sees them drift meanwhile")})
	}
	return finding
}

func (s *State) listCommand(resource schema.GroupVersionResource) string {
	name := resource.Resource
	if resource.Group != "" {
		name += "." + apiNameOf(resource)
	}
	return s.kubectl("get", name, "--all-namespaces", fmt.Sprint("--chunk-size=", AgentPageSize), "--output=name")
}

func byAPI(failures []ListFailure) map[schema.GroupVersion][]ListFailure {
	return groupBy(failures, func(f ListFailure) schema.GroupVersion { return f.Resource.GroupVersion() })
}

// describeResources names the failing resource of one group/version, or counts them.
func describeResources(failures []ListFailure) string {
	names := distinct(failures, func(f ListFailure) string { return f.Resource.Resource })
	if len(names) == 1 {
		return resourceName(failures[0].Resource)
	}
	return fmt.Sprintf("%s in %s", Counted(len(names), "resource"), failures[0].Resource.GroupVersion())
}

// definitionsOf returns the APIService or the CRDs behind resources of one group/version.
func (s *State) definitionsOf(failures []ListFailure) []Object {
	if api, ok := s.apiService(failures[0].Resource.GroupVersion()); ok {
		return []Object{api.Object, api.Service.object()}
	}
	var objects []Object
	for _, crd := range s.CRDs {
		if slices.ContainsFunc(failures, func(f ListFailure) bool { return f.Resource.Group == crd.Group && f.Resource.Resource == crd.Plural }) {
			objects = append(objects, crd.Object)
		}
	}
	return objects
}

func listEvidence(failures []ListFailure) []string {
	lines := sets.New[string]()
	for _, failure := range failures {
		name, caller := resourceName(failure.Resource), ""
		if failure.Caller != "" {
			caller = " for " + failure.Caller
		}
		lines.Insert(fmt.Sprintf("Listing %s fails%s: %s", name, caller, failure.Cause))
		switch {
		case failure.Withheld:
			lines.Insert("Breakwater works around it, so Argo CD does not list " + name + "; its charts still see the kind")
		case failure.Obstacle != "":
			lines.Insert("Breakwater does not withhold " + name + " from Argo CD, because " + failure.Obstacle)
		}
	}
	return sets.List(lines)
}
