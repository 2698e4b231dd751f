package diagnose

import (
	"fmt"
	"slices"
	"strings"
)

// shadowedCRD needs only the two objects, so it fires while the API server
// still answers 200 from a document that it built before the conflict.
func shadowedCRD() Rule {
	return Rule{
		ID:    "shadowed-crd",
		Doc:   "A CRD and an aggregated API claim the same group/version.",
		needs: []Input{InputCRDs, InputAPIServices},
		check: func(p *pass) {
			for _, shadow := range p.shadows() {
				p.report(shadow.api.Object.Name, shadow.finding(p.State))
			}
		},
	}
}

// shadow is an APIService with the CRDs that it hides.
type shadow struct {
	api  APIService
	crds []CRD
}

func (s *State) shadows() []shadow {
	var shadows []shadow
	for _, api := range s.APIServices {
		hidden := slices.DeleteFunc(slices.Clone(s.CRDs), func(crd CRD) bool { return !api.Shadows(crd) })
		if len(hidden) > 0 {
			shadows = append(shadows, shadow{api, hidden})
		}
	}
	return shadows
}

// HasShadowedCRD reports whether the API server's merge of /openapi/v2 is at risk.
func (s *State) HasShadowedCRD() bool { return len(s.shadows()) > 0 }

func (sh shadow) finding(s *State) Finding {
	gv := sh.api.GroupVersion
	finding := Finding{
		Severity: Error,
		Summary:  fmt.Sprintf("%s is claimed by an APIService and by %s", gv, Counted(len(sh.crds), "CRD")),
		Objects:  []Object{sh.api.Object},
		Evidence: []string{fmt.Sprintf("%s sends %s to %s", sh.api.Object, gv, sh.api.Service.object())},
		Impact: "The API server cannot merge the two schemas. Its /openapi/v2 stops following changes, and from its next restart " +
			"answers 503: Argo CD then loses the whole cluster. /openapi/v3 flips between the two.",
		Remedy: []Step{sh.cure(s)},
	}
	for _, crd := range sh.crds {
		finding.Objects = append(finding.Objects, crd.Object)
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s serves %s too", crd.Object, gv))
	}
	switch {
	case s.OpenAPI.Failure != "":
		finding.Evidence = append(finding.Evidence, "/openapi/v2 already fails: "+s.OpenAPI.Failure)
	case s.OpenAPI.Definitions != nil:
		finding.Evidence = append(finding.Evidence, "/openapi/v2 still answers 200, which may last only until the API server restarts")
	}
	finding.Remedy = append(finding.Remedy, Step{
		Text: "Take the CRDs, or the APIService, out of the chart that installs them, or the next sync brings the conflict back.",
	})
	return finding
}

func (sh shadow) cure(s *State) Step {
	version := sh.api.GroupVersion.Version
	var commands []string
	for _, crd := range sh.crds {
		if crd.Object.planned() {
			return Step{
				Text:    "Turn this version off in each CRD:",
				Snippet: snippet([]servedVersion{{Name: version}}),
			}
		}
		commands = append(commands, s.stopServing(crd, version))
	}
	if sh.api.Object.planned() {
		// Until then the CRDs are all that serves this version.
		available := s.kubectlOn("wait", sh.api.Object, "--for=condition=Available")
		return Step{
			Text:    fmt.Sprintf("Once the APIService is installed and Available, stop serving %s from the CRDs. No stored object is deleted:", version),
			Command: available + " && " + strings.Join(commands, " && "),
		}
	}
	return Step{
		Text:    fmt.Sprintf("Stop serving %s from the CRDs. The APIService gets all its requests anyway, and no stored object is deleted:", version),
		Command: strings.Join(commands, " && "),
	}
}

type servedVersion struct {
	Name   string `json:"name"`
	Served bool   `json:"served"`
}
