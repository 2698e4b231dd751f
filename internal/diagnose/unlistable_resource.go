package diagnose

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

func unlistableResource() Rule {
	return Rule{
		ID:    "unlistable-resource",
		Doc:   "An API is advertised as healthy, but its lists fail or hang.",
		needs: []Input{InputAPILists},
		check: checkUnlistableResource,
	}
}

func checkUnlistableResource(p *pass) {
	byAPI := map[schema.GroupVersion][]ListFailure{}
	for _, failure := range p.ListFailures {
		if !slices.ContainsFunc(p.CRDs, func(crd CRD) bool { return p.failsInConversion(crd, failure) }) {
			gv := failure.Resource.GroupVersion()
			byAPI[gv] = append(byAPI[gv], failure)
		}
	}
	for gv, failures := range byAPI {
		finding := Finding{
			Severity: Error,
			Summary:  fmt.Sprintf("%s in %s cannot be listed", Counted(len(failures), "resource"), gv),
			Evidence: listEvidence(failures),
			Impact:   "Argo CD lists every kind that discovery offers, and one failed list fails the whole cluster.",
		}
		first := failures[0].Resource
		if api, ok := p.apiService(gv); ok {
			finding.Objects = []Object{api.Object, api.Service.object()}
			finding.Remedy = []Step{p.inspectBackend(api.Service), p.unregister(api, "If you can do without it")}
		} else {
			finding.Remedy = []Step{{
				Text:    "Mend the cause that the API server gives for this list:",
				Command: p.kubectl("get", "--raw=/"+apiPath(gv)+"/"+first.Resource+"?limit=1"),
			}}
		}
		p.report(apiName(gv), finding)
	}
}

func listEvidence(failures []ListFailure) []string {
	var evidence []string
	for _, failure := range failures {
		line := fmt.Sprintf("Listing %s (%s) fails: %s", failure.Resource.GroupResource(), failure.Resource.Version, failure.Cause)
		if failure.Withheld {
			line = fmt.Sprintf("Breakwater steers agents away from %s (%s): %s", failure.Resource.GroupResource(), failure.Resource.Version, failure.Cause)
		}
		evidence = append(evidence, line)
	}
	slices.Sort(evidence)
	return evidence
}
