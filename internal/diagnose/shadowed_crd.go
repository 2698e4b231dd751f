package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// shadowedCRD needs only the two objects, so it fires while the API server
// still answers 200 from a document that it built before the conflict.
var shadowedCRD = Rule{
	ID:    "shadowed-crd",
	Doc:   "A CRD and an aggregated API serve the same resource in the same group/version.",
	needs: []Input{InputCRDs, InputAPIServices},
	check: checkShadowedCRD,
}

func checkShadowedCRD(p *ruleRun) {
	for _, clash := range p.clashes() {
		p.report(clash.api.Object.Name, clash.finding(p.State))
	}
	for _, pair := range p.sharedAPIs(func(api APIService, crd CRD) bool { return !api.mayServe(crd) }) {
		p.report(pair.api.Object.Name, pair.harmlessFinding(p.State))
	}
}

// sharedAPI is an APIService with CRDs that serve its group/version too.
type sharedAPI struct {
	api  APIService
	crds []CRD
}

// sharedByDesign reports whether OpenShift ships both for a group. Its API server sends those
// CRDs' requests to the CRDs, whatever the aggregated server's discovery says.
func sharedByDesign(group string) bool {
	return group == "security.openshift.io" || group == "quota.openshift.io" || group == "authorization.openshift.io"
}

func (c CRD) serves(gv schema.GroupVersion) bool {
	return gv.Group == c.Group && slices.Contains(c.Served(), gv.Version)
}

// mayServe is false only if the API's server is known to lack the CRD's resource.
func (a APIService) mayServe(crd CRD) bool { return a.Resources == nil || a.Resources.Has(crd.Plural) }

func (s *State) sharedAPIs(keep func(APIService, CRD) bool) []sharedAPI {
	var shared []sharedAPI
	for _, api := range s.APIServices {
		pair := sharedAPI{api: api}
		for _, crd := range s.CRDs {
			if crd.serves(api.GroupVersion) && !sharedByDesign(crd.Group) && keep(api, crd) {
				pair.crds = append(pair.crds, crd)
			}
		}
		if len(pair.crds) > 0 {
			shared = append(shared, pair)
		}
	}
	return shared
}

// clashes returns the pairs that publish the same paths, which the API server cannot merge.
func (s *State) clashes() []sharedAPI { return s.sharedAPIs(APIService.mayServe) }

// HasShadowedCRD reports whether the API server's merge of /openapi/v2 is at risk.
func (s *State) HasShadowedCRD() bool { return len(s.clashes()) > 0 }

// describe returns what the two findings have in common.
func (sh sharedAPI) describe() Finding {
	gv := sh.api.GroupVersion
	finding := Finding{
		Objects:  []Object{sh.api.Object},
		Evidence: []string{fmt.Sprintf("%s sends %s to %s", sh.api.Object, gv, sh.api.Service.object())},
	}
	for _, crd := range sh.crds {
		finding.Objects = append(finding.Objects, crd.Object)
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s serves %s too", crd.Object, gv))
	}
	return finding
}

func (sh sharedAPI) harmlessFinding(s *State) Finding {
	gv, finding := sh.api.GroupVersion, sh.describe()
	finding.Severity = Info
	finding.Summary = fmt.Sprintf("An APIService and %s serve different resources in %s", Counted(len(sh.crds), "CRD"), gv)
	finding.Impact = "/openapi/v2 is not at risk. Unless your distribution routes them apart, requests for the CRDs' objects go to the APIService and get 404."
	finding.Remedy = []Step{{
		Text:    "If this answers, nothing needs doing. If it does not, the CRD needs a group or a version of its own:",
		Command: s.kubectl("get", "--raw="+APIPath(gv)+"/"+sh.crds[0].Plural+"?limit=1"),
	}}
	return finding
}

func (sh sharedAPI) finding(s *State) Finding {
	finding := sh.describe()
	finding.Severity = Error
	finding.Summary = fmt.Sprintf("%s is claimed by an APIService and by %s", sh.api.GroupVersion, Counted(len(sh.crds), "CRD"))
	finding.Impact = "The API server cannot merge the two schemas. Its /openapi/v2 stops following changes, and from its next restart " +
		"answers 503: Argo CD then loses the whole cluster. /openapi/v3 flips between the two."
	if sh.api.Resources == nil {
		finding.Evidence = append(finding.Evidence, "The APIService's server has not said which resources it has; they clash if it has these")
	}
	switch {
	case s.OpenAPI.Failure != "":
		finding.Evidence = append(finding.Evidence, "/openapi/v2 already fails: "+s.OpenAPI.Failure)
	case s.OpenAPI.Definitions != nil:
		finding.Evidence = append(finding.Evidence, "/openapi/v2 still answers 200, which may last only until the API server restarts")
	}
	finding.Remedy = []Step{sh.stopServingStep(s), {
		Text: withCost("Make the same change in the chart that installs the CRDs, or the next sync undoes it. Or take one of the two out of its chart",
			"pruning a CRD deletes all objects that are stored under it"),
	}}
	return finding
}

func (sh sharedAPI) stopServingStep(s *State) Step {
	version := sh.api.GroupVersion.Version
	action := "Stop serving " + version + " from the CRDs"
	if sh.api.Resources == nil {
		action = "If the APIService's server has the same resources, stop serving " + version + " from the CRDs"
	}
	text := withCost(action, "no stored object is deleted, but if the APIService is ever removed, nothing serves this version until you turn it on again")
	var commands []string
	if sh.api.Object.planned() || sh.api.Unavailable != "" {
		// Until then, the CRDs may be all that can serve this version.
		commands = append(commands, s.kubectlOn("wait", sh.api.Object, "--for=condition=Available"))
	}
	for _, crd := range sh.crds {
		if crd.Object.planned() {
			return Step{Text: text, Snippet: snippet([]servedVersion{{Name: version}})}
		}
		commands = append(commands, s.stopServing(crd, version))
	}
	return Step{Text: text, Command: strings.Join(commands, " && ")}
}

type servedVersion struct {
	Name   string `json:"name"`
	Served bool   `json:"served"`
}
