package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

const skipDryRun = "SkipDryRunOnMissingResource=true"

var unknownKind = Rule{
	ID:    "unknown-kind",
	Doc:   "A manifest's kind is neither in the cluster nor among the manifests.",
	needs: []Input{InputManifests, InputKinds},
	check: checkUnknownKind,
}

func checkUnknownKind(p *ruleRun) {
	if p.Plan.LiveKinds == nil {
		return
	}
	crds := p.plannedCRDs()
	for kind, manifests := range groupBy(p.Plan.Manifests, Manifest.Kind) {
		crd, hasCRD := crds[kind.GroupKind()]
		api, aggregated := p.apiService(kind.GroupVersion())
		served := p.Plan.LiveKinds.Has(kind)
		switch {
		case hasCRD && slices.Contains(crd.Served(), kind.Version), served && (aggregated || !hasCRD):
		case aggregated && api.Object.planned():
			p.undecided(manifests[0].Object, "only the server of the APIService "+api.Object.Name+" knows its kinds, and that is not installed yet")
		case p.Plan.SilentAPIs.Has(kind.GroupVersion()):
			p.undecided(manifests[0].Object, "the discovery of "+kind.GroupVersion().String()+" fails")
		default:
			finding := unknownKindFinding(kind, manifests)
			if hasCRD {
				finding.Evidence = []string{fmt.Sprintf("Its CRD at %s serves only: %s", crd.Object.File, strings.Join(crd.Served(), ", "))}
				finding.Remedy = []Step{{Text: "Move the objects to a version that the CRD serves, whose fields may differ."}}
			} else if similar := p.Plan.kindsLike(kind); len(similar) > 0 {
				finding.Evidence = append(finding.Evidence, "The cluster has: "+strings.Join(similar, ", "))
				finding.Remedy = slices.Insert(finding.Remedy, 0, Step{Text: "If one of the cluster's kinds is meant, correct apiVersion or kind. Its fields may differ."})
			}
			p.report(strings.ToLower(kind.Kind)+"."+apiName(kind.GroupVersion()), finding)
		}
	}
}

func unknownKindFinding(kind schema.GroupVersionKind, manifests []Manifest) Finding {
	finding := Finding{
		// The sync option says that the author expects the kind to arrive during the sync.
		Severity: Info,
		Summary:  fmt.Sprintf("Nothing serves the kind %s in %s, which %s would need", kind.Kind, kind.GroupVersion(), Counted(len(manifests), "object")),
		Evidence: []string{"It is not in the cluster's discovery, and no CRD among the manifests defines it"},
		Impact:   `Applying fails with "no matches for kind". Argo CD checks every kind first, and so applies nothing.`,
		Remedy: []Step{
			{Text: "Install its CRD first, or turn these objects off in the chart. helm template leaves a chart's own CRDs out unless you give --include-crds."},
			{Text: "If an operator among the manifests creates the CRD, apply the objects in a later wave, with no dry run:",
				Snippet: syncOptionSnippet(skipDryRun) + "\n    argocd.argoproj.io/sync-wave: \"1\""},
		},
	}
	for _, m := range manifests {
		finding.Objects = append(finding.Objects, m.Object)
		if !m.hasSyncOption(skipDryRun) {
			finding.Severity = Error
		}
	}
	if finding.Severity == Info {
		finding.Impact = "The sync fails at these objects, unless an earlier part of it creates the CRD."
		finding.Remedy = finding.Remedy[:1]
	}
	return finding
}

// kindsLike names the live kinds that differ only in group, version or letter case.
func (p Plan) kindsLike(kind schema.GroupVersionKind) (names []string) {
	for live := range p.LiveKinds {
		if strings.EqualFold(live.Kind, kind.Kind) {
			names = append(names, live.Kind+" in "+live.GroupVersion().String())
		}
	}
	slices.Sort(names)
	return names
}
