package diagnose

import "fmt"

// RemovedVersion is an object in a manifest whose apiVersion Kubernetes does not serve.
type RemovedVersion struct {
	Object     Object
	APIVersion string
	// Release is the first that lacks it, or empty if none ever had it. Replacement is empty if there is none.
	Release, Replacement string
}

var removedAPIVersion = Rule{
	ID:    "removed-api-version",
	Doc:   "A manifest uses an apiVersion that Kubernetes no longer serves.",
	needs: []Input{InputManifests},
	check: checkRemovedAPIVersion,
}

func checkRemovedAPIVersion(p *ruleRun) {
	for _, removed := range p.RemovedVersions {
		finding := Finding{
			Severity: Error,
			Summary:  fmt.Sprintf("%s is in %s, which Kubernetes does not serve", removed.Object, removed.APIVersion),
			Objects:  []Object{removed.Object},
			Evidence: []string{fmt.Sprintf("Kubernetes %s removed %s from %s", removed.Release, removed.Object.Kind, removed.APIVersion)},
			Impact:   `Applying it fails with "no matches for kind", and the sync with it.`,
			Remedy: []Step{
				{Text: "Upgrade the chart, or move the object to " + removed.Replacement + ", whose fields may differ."},
				{Text: "If the chart chooses by .Capabilities, it may be sound: render it with Helm's --kube-version and --api-versions, as Argo CD does."},
			},
		}
		if removed.Release == "" {
			finding.Evidence = []string{"No release of Kubernetes has " + removed.Object.Kind + " in that version"}
		}
		if removed.Replacement == "" {
			finding.Remedy[0].Text = "Upgrade the chart, or turn this object off in it. The kind has no successor."
		}
		p.report(removed.Object.subject(), finding)
	}
}
