package diagnose

import "fmt"

var unwatchableResource = Rule{
	ID:    "unwatchable-resource",
	Doc:   "Discovery offers watch on a kind, but no watch can follow its list.",
	needs: []Input{InputLists},
	check: checkUnwatchableResource,
}

func checkUnwatchableResource(p *ruleRun) {
	for gv, failures := range byAPI(p.Lists.Unwatchable) {
		finding := Finding{
			Severity: Warning,
			Summary:  describeResources(failures) + " can be listed but not watched",
			Objects:  p.definitionsOf(failures),
			Impact:   "Argo CD lists the kind again and again, as often as once a second, or misses changes to its objects.",
			Remedy:   []Step{{Text: "Have its server give lists a resourceVersion and serve watches from it, or stop advertising the watch verb."}},
		}
		finding.Evidence = distinct(failures, func(f ListFailure) string {
			return fmt.Sprintf("Watching %s fails: %s", resourceName(f.Resource), f.Cause)
		})
		if _, aggregated := p.apiService(gv); aggregated {
			finding.Remedy = append(finding.Remedy, Step{
				Text:    withCost("Until then, add this to resource.exclusions in argocd-cm", "Argo CD no longer applies or shows any object of the group, in any cluster. "+leavesCapabilities),
				Snippet: snippet([]ResourceFilter{{APIGroups: []string{gv.Group}}}),
			})
		}
		p.report(apiName(gv), finding)
	}
}
