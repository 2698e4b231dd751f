package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The API server encodes all of /openapi/v2 again after any CRD changes. From
// the first size that takes it seconds; from the second, a good part of a
// client's 32 s timeout.
const (
	noticeableSchemaBytes = 2 << 20
	heavySchemaBytes      = 12 << 20
	rankedGroups          = 10
)

var heavyCRDs = Rule{
	ID:    "heavy-crds",
	Doc:   "CRD schemas are large enough to slow the API server's /openapi/v2.",
	needs: []Input{InputCRDs},
	check: checkHeavyCRDs,
}

type groupWeight struct {
	group       string
	bytes, crds int
	heaviest    CRD
}

func checkHeavyCRDs(p *ruleRun) {
	groups, total := weighGroups(p.CRDs)
	if total < noticeableSchemaBytes {
		return
	}
	finding := Finding{
		Severity: Info,
		Summary:  fmt.Sprintf("The schemas of %s weigh %s", Counted(len(p.CRDs), "CRD"), Size(total)),
		Impact: "The API server encodes its whole schema again after each CRD change, and compresses it again for each request. " +
			"Argo CD reloads it on each CRD event, and gives up after 32 s.",
	}
	if total >= heavySchemaBytes {
		finding.Severity = Warning
	}
	for _, g := range groups[:min(len(groups), rankedGroups)] {
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("%.1f%% %s: %s in %s",
			100*float64(g.bytes)/float64(total), g.group, Size(g.bytes), Counted(g.crds, "CRD")))
		finding.Objects = append(finding.Objects, g.heaviest.Object)
	}
	if rest := len(groups) - rankedGroups; rest > 0 {
		finding.Evidence = append(finding.Evidence, "and "+Counted(rest, "lighter group"))
	}
	finding.Remedy = []Step{{Text: withCost("Put Breakwater in front of your agents, or install only the CRDs that you use, starting with the heaviest groups",
		"removing a CRD deletes all its objects")}}
	if crd := groups[0].heaviest; !crd.Object.planned() && finding.Severity != Info {
		finding.Remedy = append(finding.Remedy, Step{
			Text: withCost(fmt.Sprintf("The heaviest CRD of the heaviest group is %s (%s). If nothing needs it, this deletes it, unless it has objects", crd.Object.Name, Size(crd.servedBytes())),
				"a controller that watches it fails without it. "+leavesCapabilities),
			Command: fmt.Sprintf(`objects=$(%s) && test -z "$objects" && %s`,
				p.kubectl("get", crd.Plural+"."+crd.Group, "--all-namespaces", "--output=name"), p.kubectlOn("delete", crd.Object)),
		})
	}
	p.report("", finding)
}

// weighGroups returns the groups, the heaviest first, and their total.
func weighGroups(crds []CRD) ([]groupWeight, int) {
	byGroup, total := map[string]groupWeight{}, 0
	for _, crd := range crds {
		g, bytes := byGroup[crd.Group], crd.servedBytes()
		if g.crds == 0 || bytes > g.heaviest.servedBytes() {
			g.heaviest = crd
		}
		g.group, g.bytes, g.crds = crd.Group, g.bytes+bytes, g.crds+1
		byGroup[crd.Group] = g
		total += bytes
	}
	return slices.SortedFunc(maps.Values(byGroup), func(a, b groupWeight) int {
		return cmp.Or(b.bytes-a.bytes, strings.Compare(a.group, b.group))
	}), total
}

func (c CRD) servedBytes() int {
	bytes := 0
	for _, version := range c.Versions {
		if version.Served {
			bytes += version.SchemaBytes
		}
	}
	return bytes
}
