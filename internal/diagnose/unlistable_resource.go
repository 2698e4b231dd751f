package diagnose

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// AgentPageSize is how many objects Argo CD asks for at a time.
const AgentPageSize = 500

func unlistableResource() Rule {
	return Rule{
		ID:    "unlistable-resource",
		Doc:   "Discovery offers a kind, but its list does not reach the last page.",
		needs: []Input{InputLists},
		check: checkUnlistableResource,
	}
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
		p.report(apiName(gv), finding)
	}
	p.reportRecoveries(RecoveredLists, apiNameOf)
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
	names := sets.New[string]()
	for _, failure := range failures {
		names.Insert(failure.Resource.Resource)
	}
	if names.Len() == 1 {
		return resourceName(failures[0].Resource)
	}
	return fmt.Sprintf("%s in %s", Counted(names.Len(), "resource"), failures[0].Resource.GroupVersion())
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
		if failure.WorkedAround {
			lines.Insert("Through Breakwater, which works around it, agents do not list " + name + "; Argo CD's charts still see the kind")
		}
	}
	return sets.List(lines)
}
