package diagnose

import (
	"fmt"
	"slices"
)

var unavailableAPIService = Rule{
	ID:    "unavailable-apiservice",
	Doc:   "An aggregated API does not answer.",
	needs: []Input{InputDiscovery, InputAPIServices},
	check: checkUnavailableAPIService,
}

const unavailableAPIImpact = "Its kinds drop out of the API server's discovery: charts render without them, Argo CD prunes those parts, and strict clients stop. " +
	"No namespace can finish deleting until it answers again."

func checkUnavailableAPIService(p *ruleRun) {
	for _, api := range p.APIServices {
		var evidence []string
		if api.Unavailable != "" {
			evidence = append(evidence, fmt.Sprintf("Not Available since %s: %s", timestamp(api.Since), api.Unavailable))
		}
		if i := slices.IndexFunc(p.StaleAPIs, func(s StaleAPI) bool { return s.GroupVersion == api.GroupVersion }); i >= 0 {
			evidence = append(evidence, "The API server cannot fetch its discovery document")
			if p.StaleAPIs[i].Remembered {
				evidence = append(evidence, "Breakwater works around it: agents are told its last known kinds and do not list them, and Argo CD's charts still see them")
			}
		}
		if len(evidence) == 0 {
			continue
		}
		if reason := p.unreachable(api.Service); reason != "" {
			evidence = append(evidence, reason)
		}
		p.report(api.Object.Name, Finding{
			Severity: Error,
			Summary:  fmt.Sprintf("The aggregated API %s is unavailable", api.GroupVersion),
			Objects:  []Object{api.Object, api.Service.object()},
			Evidence: evidence,
			Impact:   unavailableAPIImpact,
			Remedy:   []Step{p.inspectBackend(api.Service), p.unregister(api, "If it was uninstalled")},
			Began:    api.Since,
		})
	}
	// An account that may not read APIServices still sees this much.
	for _, stale := range p.StaleAPIs {
		if !p.Coverage.Complete(InputAPIServices) {
			p.report(apiName(stale.GroupVersion), Finding{
				Severity: Error,
				Summary:  fmt.Sprintf("The API %s is unavailable", stale.GroupVersion),
				Evidence: []string{"The API server cannot fetch its discovery document"},
				Impact:   unavailableAPIImpact,
				Remedy:   []Step{{Text: "Bring back its server. Its APIService names it:", Command: p.kubectl("describe", "apiservice/"+apiName(stale.GroupVersion))}},
			})
		}
	}
}
