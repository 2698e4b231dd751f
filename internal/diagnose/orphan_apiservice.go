package diagnose

import (
	"fmt"
	"slices"
)

var orphanAPIService = Rule{
	ID:    "orphan-apiservice",
	Doc:   "An APIService registers a group/version that nothing serves.",
	needs: []Input{InputDiscovery, InputAPIServices, InputCRDs},
	check: checkOrphanAPIService,
}

func checkOrphanAPIService(p *ruleRun) {
	// The proof is that something is absent, which takes a full view.
	if !p.Coverage.Complete(InputDiscovery) || !p.Coverage.Complete(InputCRDs) {
		return
	}
	for _, api := range p.LocalAPIServices {
		gv := api.GroupVersion
		if p.ServedAPIs.Has(gv) || slices.ContainsFunc(p.CRDs, func(crd CRD) bool { return crd.serves(gv) }) {
			continue
		}
		p.report(api.Object.Name, Finding{
			Severity: Error,
			Summary:  fmt.Sprintf("%s is registered, and nothing serves it", gv),
			Objects:  []Object{api.Object},
			Evidence: []string{"The APIService has no spec.service", "No CRD serves " + gv.String() + ", and the API server has no resources in it"},
			Impact:   "Discovery offers the group/version and then fails for it. Clients print errors, strict ones stop, and namespaces may not finish deleting.",
			Remedy: []Step{{Text: "If it is still wanted, install its CRDs again, or point spec.service at its server."}, {
				Text:    withCost("If it was left behind, delete it", "the group/version leaves discovery. It has no objects to lose. "+leavesCapabilities),
				Command: p.kubectlOn("delete", api.Object),
			}},
		})
	}
}
