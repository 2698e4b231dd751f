package diagnose

import (
	"fmt"
	"time"
)

// SlowDiscovery is how long an aggregated API's discovery may take. A healthy one
// needs milliseconds, and from 5 s the API server marks it unavailable.
const SlowDiscovery = 1500 * time.Millisecond

var slowDiscovery = Rule{
	ID:    "slow-discovery",
	Doc:   "An aggregated API passes its health check, but takes seconds to answer discovery.",
	needs: []Input{InputDiscovery, InputAPIServices},
	check: checkSlowDiscovery,
}

func checkSlowDiscovery(p *ruleRun) {
	for _, api := range p.APIServices {
		if api.DiscoveryTook < SlowDiscovery || api.Unavailable != "" {
			continue
		}
		p.report(api.Object.Name, Finding{
			Severity: Warning,
			Summary:  fmt.Sprintf("The aggregated API %s answers discovery slowly", api.GroupVersion),
			Objects:  []Object{api.Object, api.Service.object()},
			Evidence: []string{fmt.Sprintf("GET %s took %s", APIPath(api.GroupVersion), api.DiscoveryTook.Round(100*time.Millisecond))},
			Impact:   "Each client that reads discovery one group/version at a time waits that long. From 5 s the API server marks the API unavailable.",
			Remedy: []Step{{
				Text:    "See whether its server lacks CPU, or asks something slow for its list of resources, as metrics adapters do. This shows the time:",
				Command: p.kubectl("get", "--raw="+APIPath(api.GroupVersion), "--v=6"),
			}},
		})
	}
}
