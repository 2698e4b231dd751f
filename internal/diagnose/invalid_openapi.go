package diagnose

import "fmt"

var invalidOpenAPI = Rule{
	ID:    "invalid-openapi",
	Doc:   "An API publishes a schema that clients cannot parse, or that the API server cannot encode.",
	needs: []Input{InputSchemas},
	uses:  []Input{InputAPIServices},
	check: checkInvalidOpenAPI,
}

const invalidOpenAPIImpact = "Clients parse /openapi/v2 as a whole, so one bad schema fails all of it: Argo CD loses the whole cluster."

func checkInvalidOpenAPI(p *ruleRun) {
	for _, defect := range p.SchemaDefects {
		p.report(apiName(defect.GroupVersion), p.defectFinding(defect))
	}
	// A shadowed CRD explains a failure better, and has its own finding.
	if p.OpenAPI.Failure != "" && len(p.SchemaDefects) == 0 && !p.HasShadowedCRD() {
		p.report("", p.defectFinding(SchemaDefect{Problems: []string{"/openapi/v2 fails: " + p.OpenAPI.Failure}}))
	}
}

func (p *ruleRun) defectFinding(defect SchemaDefect) Finding {
	gv := defect.GroupVersion
	finding := Finding{
		Severity: Error,
		Summary:  fmt.Sprintf("%s publishes a schema that clients cannot use", gv),
		Evidence: defect.Problems,
		Impact:   invalidOpenAPIImpact,
	}
	if defect.Ambiguous {
		finding.Severity = Warning
		finding.Summary = fmt.Sprintf("%s publishes several schemas for one kind", gv)
		finding.Impact = "Argo CD picks one of them, and may diff that kind wrongly. Stricter clients refuse the whole of /openapi/v2."
	}
	if defect.WorkedAround {
		finding.Severity = Warning
		finding.Summary = fmt.Sprintf("%s publishes a faulty schema, which Breakwater works around", gv)
		finding.Impact = "Clients behind Breakwater get a usable copy, but the fault is still there. For those that bypass it, the same defect in the " +
			"API server's /openapi/v2 fails the whole document: Argo CD then loses the cluster."
	}
	if defect.OnlyV3 {
		finding.Severity = Warning
		finding.Summary = fmt.Sprintf("%s publishes a faulty OpenAPI v3 schema", gv)
		finding.Impact = "Clients that read v3, such as kubectl, may refuse its kinds or validate them wrongly. " +
			"If the same defect reaches the API server's /openapi/v2, Argo CD loses the cluster."
	}
	api, aggregated := p.apiService(gv)
	if aggregated {
		finding.Objects = []Object{api.Object, api.Service.object()}
	}
	if defect.Missing {
		finding.Summary = fmt.Sprintf("The OpenAPI v3 schema of %s cannot be fetched", gv)
		finding.Impact = "Clients that ask for it fail or wait. Behind Breakwater they get its last good schema, or one that allows any field, and so validate and diff its kinds loosely."
		finding.Remedy = []Step{{
			Text:    "Have its server publish OpenAPI v3, and promptly. This shows what the API server gets from it:",
			Command: p.kubectl("get", "--raw=/openapi/v3"+APIPath(gv)),
		}}
		return finding
	}
	if aggregated {
		finding.Remedy = []Step{
			{Text: fmt.Sprintf("Upgrade or roll back the server behind %s, and send its makers the evidence above.", api.Service.object())},
			p.unregister(api, "Until then, if you can do without it"),
		}
		return finding
	}
	if gv.Empty() {
		finding.Summary = "The API server's /openapi/v2 is unusable, and no single API could be blamed"
		finding.Remedy = []Step{{
			Text:    "The API server's log names the cause, on lines with \"OpenAPI\". It is usually one of the aggregated APIs:",
			Command: p.listAggregatedAPIs(),
		}}
		return finding
	}
	for _, crd := range p.CRDs {
		if crd.Group == gv.Group {
			finding.Objects = append(finding.Objects, crd.Object)
		}
	}
	finding.Remedy = []Step{{
		Text:    "Upgrade whatever installs this API. This shows the schema as the API server publishes it:",
		Command: p.kubectl("get", "--raw=/openapi/v3"+APIPath(gv)),
	}}
	return finding
}
