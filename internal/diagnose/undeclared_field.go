package diagnose

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

var undeclaredField = Rule{
	ID:    "undeclared-field",
	Doc:   "A manifest has a field that the schema of its kind lacks.",
	needs: []Input{InputManifests, InputFields},
	check: checkUndeclaredField,
}

func checkUndeclaredField(p *ruleRun) {
	crds, decoded := p.plannedCRDs(), map[schema.GroupVersionKind]*Schema{}
	for _, m := range p.Plan.Manifests {
		kind := m.Kind()
		if encoded, ok := p.Plan.Schemas[kind]; ok && decoded[kind] == nil {
			decoded[kind] = &Schema{}
			_ = decoded[kind].Root.Unmarshal(encoded) // This program encoded it.
		}
		live, isLive := p.Plan.LiveSchemas[kind]
		planned, crd := decoded[kind], crds[kind.GroupKind()].Object

		// missing are the fields that nothing will declare, and early those that only the new CRD does.
		var missing, early []string
		if isLive {
			missing = live.undeclared(m.Shape.Value())
		}
		if planned != nil {
			lackedLive := missing
			missing = planned.undeclared(m.Shape.Value())
			for _, field := range lackedLive {
				switch {
				case slices.ContainsFunc(missing, func(parent string) bool { return isWithin(field, parent) }):
				case isWithin(field, ".metadata"):
					missing = append(missing, field) // A CRD has no say in these.
				default:
					early = append(early, field)
				}
			}
		}
		if len(missing)+len(early) == 0 {
			continue
		}

		finding := Finding{Objects: []Object{m.Object}}
		for _, field := range missing {
			if planned == nil {
				finding.Evidence = append(finding.Evidence, field+" is not in the live schema, and no CRD among the manifests adds it")
			} else {
				finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s is not in the schema of the CRD at %s", field, crd.File))
			}
		}
		for _, field := range early {
			finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s is not in the live schema, but the CRD at %s adds it", field, crd.File))
		}
		if len(missing) > 0 {
			finding.Severity, finding.Summary = Error, fmt.Sprintf("%s has %s that its schema lacks", m.Object, Counted(len(missing), "field"))
			finding.Impact = `Server-side apply fails with "field not declared in schema". Client-side apply fails with "unknown field", or drops the field.`
			finding.Remedy = []Step{{Text: "Correct the field's spelling or indentation, or take it out. If a later release has it, upgrade the CRD or the cluster first."}}
			if m.IsHook {
				// No agent compares a hook with what the API server kept of it. Real charts have such slips, and install.
				finding.Severity = Warning
			}
		} else {
			finding.Severity, finding.Summary = Warning, fmt.Sprintf("%s uses %s ahead of its CRD", m.Object, Counted(len(early), "field"))
			finding.Impact = `With server-side apply, Argo CD compares the live object by the live schema before it syncs. ` +
				`That fails with "field not declared in schema", so the CRD is never applied. Helm does not upgrade the CRDs in a chart's crds folder.`
		}
		if len(early) > 0 {
			finding.Objects = append(finding.Objects, crd)
			finding.Remedy = append(finding.Remedy, Step{Text: "Apply the CRD " + crd.Name + " first, in a commit or an Application of its own. A sync wave does not help, since the comparison comes before it."})
		}
		p.report(m.Object.subject(), finding)
	}
}
