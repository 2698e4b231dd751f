package diagnose

import (
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

var crdChurn = Rule{
	ID:    "crd-churn",
	Doc:   "A CRD keeps changing, and each change makes agents reload the schema.",
	needs: []Input{InputWrites},
	check: checkCRDChurn,
}

func checkCRDChurn(p *ruleRun) {
	for _, churn := range p.Observed.Churn {
		object := Object{Group: apiextensionsv1.GroupName, Kind: "CustomResourceDefinition", Name: churn.Name}
		if i := slices.IndexFunc(p.CRDs, func(crd CRD) bool { return crd.Object.Name == churn.Name }); i >= 0 {
			object = p.CRDs[i].Object
		}
		finding := Finding{
			Severity: Warning,
			Summary:  fmt.Sprintf("The CRD %s keeps changing", churn.Name),
			Objects:  []Object{object},
			Evidence: []string{fmt.Sprintf("%s between %s and %s", Counted(churn.Changes, "change"), timestamp(churn.First), timestamp(churn.Last))},
			Impact:   "On each CRD event, even for an annotation, Argo CD reads discovery and all of /openapi/v2 again, and syncs nothing in that cluster meanwhile.",
			Remedy: []Step{{
				Text:    "Have the writer update the CRD only when something differs. This shows which fields each manager sets:",
				Command: p.kubectlOn("get", object, "--output=jsonpath={.metadata.managedFields}"),
			}},
		}
		if len(churn.Managers) > 0 {
			finding.Evidence = append(finding.Evidence, "Field managers: "+strings.Join(churn.Managers, ", "))
		}
		p.report(churn.Name, finding)
	}
}
