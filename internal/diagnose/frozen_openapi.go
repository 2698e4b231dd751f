package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// SchemaLag is how long a new CRD may be missing from /openapi/v2 before the
// document counts as frozen. A healthy API server needs well under a second.
const SchemaLag = 5 * time.Second

var frozenOpenAPI = Rule{
	ID:    "frozen-openapi",
	Doc:   "The API server's /openapi/v2 answers 200 but lacks established CRDs.",
	needs: []Input{InputDefinitions, InputCRDs, InputAPIServices},
	check: checkFrozenOpenAPI,
}

func checkFrozenOpenAPI(p *ruleRun) {
	if p.OpenAPI.Definitions == nil {
		return
	}
	finding := Finding{
		Severity: Error,
		Impact: "The API server serves an old document with no error. Argo CD diffs and applies the missing kinds without their " +
			"schema, and the next restart of the API server turns the document into a 503.",
	}
	for _, crd := range p.CRDs {
		if missing := p.missingVersions(crd); len(missing) > 0 {
			finding.Objects = append(finding.Objects, crd.Object)
			finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s (%s) was established at %s and is not in the document",
				crd.Object.Name, strings.Join(missing, ", "), timestamp(crd.Established)))
		}
	}
	if len(finding.Objects) == 0 {
		return
	}
	finding.Summary = fmt.Sprintf("/openapi/v2 answers 200 but lacks %s", Counted(len(finding.Objects), "established CRD"))
	for _, shadow := range p.clashes() {
		finding.Remedy = append(finding.Remedy, shadow.stopServingStep(p.State))
	}
	if len(finding.Remedy) == 0 {
		finding.Remedy = []Step{{
			Text:    "Two API servers probably publish the same path; the API server logs it as \"duplicated path\". Look for it among these:",
			Command: p.listAggregatedAPIs(),
		}}
	}
	finding.Remedy = append(finding.Remedy, Step{Text: "Do not restart the API server until the conflict is gone."})
	p.report("", finding)
}

func (p *ruleRun) missingVersions(crd CRD) []string {
	if crd.Established.IsZero() || p.OpenAPI.Date.Sub(crd.Established) < SchemaLag {
		return nil
	}
	return slices.DeleteFunc(crd.Served(), func(version string) bool {
		_, shadowed := p.apiService(schema.GroupVersion{Group: crd.Group, Version: version})
		return shadowed || p.OpenAPI.Definitions.Has(crd.DefinitionName(version))
	})
}

// DefinitionName is the key of one version's schema in /openapi/v2.
func (c CRD) DefinitionName(version string) string {
	parts := strings.Split(c.Group, ".")
	slices.Reverse(parts)
	return strings.Join(append(parts, version, c.Kind), ".")
}
