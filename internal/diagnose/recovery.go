package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
)

// reportRecoveries gives each fault that has passed a last finding, under the name that
// it had. Call it after the present faults are reported, so that those win.
func (p *ruleRun) reportRecoveries(from RecoveredFrom, subject func(schema.GroupVersionResource) string) {
	recovered := slices.DeleteFunc(slices.Clone(p.Lists.Recovered), func(r Recovery) bool { return r.From != from })
	for name, recoveries := range groupBy(recovered, func(r Recovery) string { return subject(r.Resource) }) {
		p.report(name, p.recoveryFinding(recoveries))
	}
}

func (s *State) recoveryFinding(recoveries []Recovery) Finding {
	finding := Finding{Severity: Info, Impact: "None. This finding ends by itself.", Remedy: []Step{{Text: "Nothing needs doing."}}}
	var names []string
	state := "is watched again"
	for _, r := range recoveries {
		names = append(names, r.Resource.GroupResource().String())
		watching := "watches it again"
		if !r.WatchedAgain {
			watching, state = "does not watch it yet", "is not watched yet"
		}
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s has worked since %s, and %s %s",
			resourceName(r.Resource), timestamp(r.Since), CallerName(r.User, r.Program), watching))
		switch {
		case r.WatchedAgain || finding.Severity == Warning:
		case r.ArgoCD:
			finding.Severity = Warning
			finding.Impact = "Until its next CRD event or full reload, Argo CD does not see these objects change, so it neither heals nor prunes them."
			finding.Remedy = []Step{s.refreshArgoCD(r.User)}
		default:
			finding.Impact = "A client that keeps what it discovered does not watch these objects until it reads discovery again."
			finding.Remedy = []Step{{Text: "kubectl, Helm and Flux need nothing. Restart a controller that reads discovery only when it starts."}, s.refreshArgoCD(r.User)}
		}
	}
	slices.Sort(finding.Evidence)
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > 1 {
		names = []string{fmt.Sprintf("The API %s", recoveries[0].Resource.GroupVersion())}
	}
	finding.Summary = fmt.Sprintf("%s works again, and %s", names[0], state)
	return finding
}

// refreshArgoCD makes Argo CD reload the cluster. The command is for the cluster that
// Argo CD runs in, so it has none of the flags that choose the examined one.
func (s *State) refreshArgoCD(user string) Step {
	const refresh = ` --overwrite argocd.argoproj.io/refresh="$(date -u +%Y-%m-%dT%H:%M:%SZ)"`
	const action = "Make Argo CD watch it again. Run this against the cluster that Argo CD is in"
	var plain State
	if secret := s.Cluster.Secret; secret.Name != "" {
		return Step{Text: withCost(action, "Argo CD lists all of this cluster again"), Command: plain.kubectlOn("annotate", secret) + refresh}
	}
	namespace, name, err := serviceaccount.SplitUsername(user)
	if err != nil || !strings.HasSuffix(name, "application-controller") {
		namespace = "argocd"
	}
	return Step{
		Text:    withCost(action, "Argo CD lists all of its clusters again; name one Secret in place of the selector to spare the others"),
		Command: plain.kubectl("annotate", "secrets", "--namespace="+namespace, "--selector=argocd.argoproj.io/secret-type=cluster") + refresh,
	}
}
