package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

var conversionWebhookDown = Rule{
	ID:    "conversion-webhook-down",
	Doc:   "A CRD needs its conversion webhook, and the webhook does not answer.",
	needs: []Input{InputCRDs, InputServices},
	uses:  []Input{InputCRDLists},
	check: checkConversionWebhookDown,
}

func checkConversionWebhookDown(p *ruleRun) {
	for _, crd := range p.CRDs {
		if crd.Conversion == nil {
			continue
		}
		failures := slices.DeleteFunc(slices.Clone(p.Lists.Failures), func(f ListFailure) bool { return !crd.failsInConversion(f) })
		finding := Finding{
			// Without a failed list there may be no object to convert yet.
			Severity: Warning,
			Summary:  fmt.Sprintf("The conversion webhook of %s does not answer", crd.Object.Name),
			Objects:  []Object{crd.Object},
			Evidence: listEvidence(failures),
			Impact: "An object cannot be read in any version but the one that it is stored in. " +
				"Argo CD lists the preferred version, and one failed list fails the whole cluster.",
			Remedy: []Step{{Text: "Bring back the server at the webhook's URL."}},
		}
		if len(failures) > 0 {
			finding.Severity = Error
		}
		if ref := crd.Conversion.Service; ref != nil {
			finding.Objects = append(finding.Objects, p.serviceObject(*ref))
			finding.Remedy = []Step{p.inspectBackend(*ref)}
			if reason := p.unreachable(*ref); reason != "" && crd.Converts() {
				finding.Evidence = append(finding.Evidence, reason)
			}
		}
		if len(finding.Evidence) == 0 {
			continue
		}
		if step, ok := p.serveOnlyStored(crd); ok {
			finding.Remedy = append(finding.Remedy, step)
		}
		p.report(crd.Object.Name, withEffectOnArgoCD(finding, failures))
	}
}

// Converts reports whether the API server can have cause to call the CRD's
// conversion webhook: it has one, and more than one version is served or stored.
func (c CRD) Converts() bool {
	versions := sets.New(c.StoredVersions...)
	for _, version := range c.Versions {
		if version.Served || version.Storage {
			versions.Insert(version.Name)
		}
	}
	return c.Conversion != nil && versions.Len() > 1
}

func (c CRD) failsInConversion(failure ListFailure) bool {
	return failure.InConversion && c.Conversion != nil && failure.Resource.Group == c.Group && failure.Resource.Resource == c.Plural
}

// serveOnlyStored is offered only where it ends all conversion. Setting the
// strategy to None would end it too, by relabelling objects unconverted.
func (s *State) serveOnlyStored(crd CRD) (Step, bool) {
	served := crd.Served()
	if crd.Object.planned() || len(crd.StoredVersions) != 1 || !slices.Contains(served, crd.StoredVersions[0]) {
		return Step{}, false
	}
	stored := crd.StoredVersions[0]
	others := slices.DeleteFunc(served, func(version string) bool { return version == stored })
	return Step{
		Text: withCost("If it will stay down, serve only "+stored+", in which every object is stored",
			"manifests and controllers that use "+strings.Join(others, " or ")+" get 404. "+leavesCapabilities),
		Command: s.stopServing(crd, others...),
	}, len(others) > 0
}
