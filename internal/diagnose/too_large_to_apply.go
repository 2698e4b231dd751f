package diagnose

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/validation"
)

var tooLargeToApply = Rule{
	ID:    "too-large-to-apply",
	Doc:   "A manifest is too large for client-side apply, which is Argo CD's default.",
	needs: []Input{InputManifests},
	check: checkTooLargeToApply,
}

func checkTooLargeToApply(p *ruleRun) {
	const limit = validation.TotalAnnotationSizeLimitB
	for _, m := range p.Plan.Manifests {
		finding := Finding{
			Severity: Error,
			Objects:  []Object{m.Object},
			Impact:   `Applying it fails with "metadata.annotations: Too long", and the sync with it.`,
		}
		switch total := m.AnnotationBytes + m.CopyBytes; {
		case m.AnnotationBytes > limit:
			finding.Summary = fmt.Sprintf("The annotations of %s are too large for any apply", m.Object)
			finding.Evidence = []string{fmt.Sprintf("They have %d bytes, and the limit is %d", m.AnnotationBytes, limit)}
			finding.Remedy = []Step{{Text: "Shorten them, or move their content to a ConfigMap."}}
		case total > limit && !p.Plan.appliesServerSide(m) && !m.hasSyncOption("Replace=true"):
			finding.Summary = fmt.Sprintf("%s is too large for client-side apply", m.Object)
			finding.Evidence = []string{fmt.Sprintf("Client-side apply copies it into an annotation. Its annotations then have %d bytes, and the limit is %d", total, limit)}
			finding.Remedy = []Step{
				{Text: "Add ServerSideApply=true to the Application's syncOptions, or to this object alone:", Snippet: syncOptionSnippet("ServerSideApply=true")},
				{Text: "If the Application has that option, or Flux or Helm installs the object, all is well. Run doctor with --server-side."},
			}
		default:
			continue
		}
		p.report(m.Object.subject(), finding)
	}
}
