package diagnose

import (
	"fmt"
	"strings"
	"time"
)

// deletionPatience is how long the deletion of a CRD may take.
const deletionPatience = time.Minute

// cleanupFinalizer is the API server's own. It goes once the CRD has no objects.
const cleanupFinalizer = "customresourcecleanup.apiextensions.k8s.io"

var stuckCRD = Rule{
	ID:    "stuck-crd",
	Doc:   "A CRD has been deleting for over a minute.",
	needs: []Input{InputCRDs},
	check: func(p *ruleRun) {
		for _, crd := range p.CRDs {
			if crd.Deletion != nil && p.Now.Sub(crd.Deletion.Since) > deletionPatience {
				p.report(crd.Object.Name, p.stuckFinding(crd))
			}
		}
	},
}

func (s *State) stuckFinding(crd CRD) Finding {
	deletion := crd.Deletion
	finding := Finding{
		Severity: Error,
		Summary:  fmt.Sprintf("The CRD %s does not finish deleting", crd.Object.Name),
		Objects:  []Object{crd.Object},
		Evidence: []string{fmt.Sprintf("It was deleted at %s, and has the finalizers: %s", timestamp(deletion.Since), strings.Join(deletion.Finalizers, ", "))},
		Impact:   "The uninstall hangs, and no object of this kind can be created, so a new install fails too.",
		Began:    deletion.Since,
		Remedy: []Step{{
			Text: "Best, run the controller that owns each finalizer until it has cleaned up. These objects are left:",
			Command: s.kubectl("get", crd.Plural+"."+crd.Group, "--all-namespaces",
				"--output=custom-columns=NAMESPACE:.metadata.namespace,NAME:.metadata.name,FINALIZERS:.metadata.finalizers"),
		}},
	}
	if deletion.Progress != "" {
		finding.Evidence = append(finding.Evidence, "The API server says: "+deletion.Progress)
	}
	for _, remaining := range deletion.Remaining {
		finding.Objects = append(finding.Objects, remaining.Object)
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s waits for: %s", remaining.Object, strings.Join(remaining.Finalizers, ", ")))
	}
	release := Step{Text: withCost("If that controller is gone for good, take the finalizers off each object",
		"the object is deleted at once and its cleanup never runs, so what it stands for, such as a cloud database, is left behind")}
	if len(deletion.Remaining) > 0 {
		release.Command = s.kubectlOn("patch", deletion.Remaining[0].Object, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	}
	finding.Remedy = append(finding.Remedy, release,
		Step{Text: "Leave " + cleanupFinalizer + " on the CRD. Without it the objects stay in etcd, and come back with the next install."})
	return finding
}
