package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

var forbiddenResource = Rule{
	ID:    "forbidden-resource",
	Doc:   "The cluster's RBAC does not let an agent list or watch a kind that discovery offers.",
	needs: []Input{InputLists},
	check: func(p *ruleRun) {
		for subject, refusals := range groupBy(p.Lists.Forbidden, func(f ForbiddenList) string { return cmp.Or(f.User, f.Program) }) {
			p.report(subject, forbiddenFinding(refusals))
		}
	},
}

// forbiddenFinding covers all that one caller is refused.
func forbiddenFinding(refusals []ForbiddenList) Finding {
	names := distinct(refusals, func(f ForbiddenList) string { return f.Resource.String() })
	what := Counted(len(names), "resource")
	if len(names) <= 3 {
		what = strings.Join(names, ", ")
	}
	caller := cmp.Or(refusals[0].User, CallerName("", refusals[0].Program))
	finding := Finding{
		Severity: Error,
		Summary:  fmt.Sprintf("%s may not list %s", caller, what),
		Evidence: distinct(refusals, func(f ForbiddenList) string { return f.Resource.String() + ": " + f.Error }),
		Impact: "Argo CD lists every kind that discovery offers, so with this account it loses the whole cluster. " +
			"Breakwater does not work around that, since RBAC is an administrator's decision. If no agent uses this account, run doctor with --as.",
		Remedy: []Step{{
			Text: withCost("Add these rules to "+roleFor(refusals), "the account can then read all objects of these kinds"),
			Snippet: snippet(struct {
				Rules []rbacv1.PolicyRule `json:"rules"`
			}{rulesFor(refusals)}),
		}, {
			Text: withCost("Or have Argo CD pass over the kinds that it may not list, in argocd-cm",
				"it no longer shows, heals or prunes objects of those kinds"),
			Snippet: "data:\n  resource.respectRBAC: normal",
		}},
	}
	if !slices.ContainsFunc(refusals, func(f ForbiddenList) bool { return !f.OnlyWatch }) {
		finding.Severity = Warning
		finding.Summary = fmt.Sprintf("%s may not watch %s", caller, what)
		finding.Impact = "Argo CD loads these objects once, and then does not see them change."
		finding.Remedy = finding.Remedy[:1]
	}
	return finding
}

func roleFor(refusals []ForbiddenList) string {
	namespaces := distinct(refusals, func(f ForbiddenList) string { return f.Namespace })
	if slices.Contains(namespaces, "") {
		return "a ClusterRole that is bound to the account"
	}
	return "the account's Role in " + strings.Join(namespaces, ", ")
}

func rulesFor(refusals []ForbiddenList) []rbacv1.PolicyRule {
	byGroup := groupBy(refusals, func(f ForbiddenList) string { return f.Resource.Group })
	var rules []rbacv1.PolicyRule
	for _, group := range slices.Sorted(maps.Keys(byGroup)) {
		resources := distinct(byGroup[group], func(f ForbiddenList) string { return f.Resource.Resource })
		rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: []string{"get", "list", "watch"}})
	}
	return rules
}
