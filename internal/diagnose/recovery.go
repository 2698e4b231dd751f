package diagnose

import (
	"fmt"
	"strings"

	"k8s.io/apiserver/pkg/authentication/serviceaccount"
)

// reportRecoveries is for an Argo CD that could not be made to catch up. Call it after the present faults are reported, so that those win.
func (p *ruleRun) reportRecoveries() {
	for _, r := range p.Lists.Recovered {
		p.report(apiNameOf(r.Resource), Finding{
			Severity: Warning,
			Summary:  resourceName(r.Resource) + " works again, and Argo CD does not watch it yet",
			Evidence: []string{fmt.Sprintf("Its list has worked since %s, and %s has not made it", timestamp(r.Since), CallerName(r.User, r.Program))},
			Impact:   "Applications with objects of this kind go on waiting.",
			Remedy:   []Step{p.refreshArgoCD(r.User)},
		})
	}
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
