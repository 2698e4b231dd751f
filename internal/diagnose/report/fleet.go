package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/printable"
)

// shownGaps bounds a rule's gaps in the report on a fleet. Each cluster's own report has the rest.
const shownGaps = 10

// Cluster is the report on one cluster of a fleet.
type Cluster struct {
	Name string `json:"name"`
	// Examined is false if no rule was checked there. Then a finding or Reason says why.
	Examined bool   `json:"examined"`
	Reason   string `json:"reason,omitempty"`
	diagnose.Report
}

// NewFleet returns one document for many clusters, in which equal findings stand once.
func NewFleet(subject string, clusters []Cluster) Document {
	for i := range clusters {
		clusters[i].Name, clusters[i].Reason = printable.Line(clusters[i].Name), printable.Line(clusters[i].Reason)
	}
	document := New(subject, diagnose.Report{Findings: groupFindings(clusters), Checks: mergeChecks(clusters)})
	document.Clusters = clusters
	for _, cluster := range clusters {
		document.Unexplained = append(document.Unexplained, cluster.place(cluster.Unexplained)...)
	}
	return document
}

// Merge adds another replica's reports. Each replica learns from its own requests, so a finding counts if any has it.
func Merge(clusters, more []Cluster) []Cluster {
	for _, other := range more {
		at := slices.IndexFunc(clusters, func(c Cluster) bool { return c.Name == other.Name })
		if at < 0 {
			clusters = append(clusters, other)
			continue
		}
		kept := &clusters[at]
		kept.Examined, kept.Findings = kept.Examined || other.Examined, append(kept.Findings, other.Findings...)
		diagnose.Sort(kept.Findings)
		seen := map[string]bool{}
		kept.Findings = slices.DeleteFunc(kept.Findings, func(f diagnose.Finding) (repeated bool) {
			repeated, seen[f.Name] = seen[f.Name], true
			return repeated
		})
		for _, check := range other.Checks {
			switch i := slices.IndexFunc(kept.Checks, func(c diagnose.Check) bool { return c.Rule == check.Rule }); {
			case i < 0:
				kept.Checks = append(kept.Checks, check)
			case check.Status == diagnose.Found, kept.Checks[i].Status == diagnose.NotChecked:
				kept.Checks[i] = check
			}
		}
	}
	slices.SortFunc(clusters, func(a, b Cluster) int { return cmp.Compare(a.Name, b.Name) })
	return clusters
}

// place returns a copy of some of the cluster's Applications, with its name.
func (c Cluster) place(applications []diagnose.Affected) []diagnose.Affected {
	placed := slices.Clone(applications)
	for i := range placed {
		placed[i].Cluster = c.Name
	}
	return placed
}

// groupFindings takes findings as equal if they have the same name, which says the rule and
// the object, and the same severity. The group has the words of its first cluster.
func groupFindings(clusters []Cluster) []diagnose.Finding {
	type key struct {
		name     string
		severity diagnose.Severity
		cluster  string
	}
	groups, position := []diagnose.Finding{}, map[key]int{}
	for _, cluster := range clusters {
		for _, finding := range cluster.Findings {
			k := key{name: finding.Name, severity: finding.Severity}
			// Each cluster that cannot be examined has a cause of its own.
			if !cluster.Examined {
				k.cluster = cluster.Name
			}
			i, seen := position[k]
			if !seen {
				i, position[k] = len(groups), len(groups)
				groups = append(groups, finding)
				groups[i].Applications = nil
			}
			groups[i].Applications = append(groups[i].Applications, cluster.place(finding.Applications)...)
			groups[i].Clusters = append(groups[i].Clusters, cluster.Name)
		}
	}
	diagnose.Sort(groups)
	return groups
}

// mergeChecks gives each rule its worst status, so that it passes only if it passed in every cluster.
func mergeChecks(clusters []Cluster) []diagnose.Check {
	bestFirst := []diagnose.Status{"", diagnose.Skipped, diagnose.Passed, diagnose.NotChecked, diagnose.Found}
	merged := []diagnose.Check{}
	for _, rule := range diagnose.Rules() {
		check := diagnose.Check{Rule: rule.ID}
		var unexamined []string
		for _, cluster := range clusters {
			i := slices.IndexFunc(cluster.Checks, func(c diagnose.Check) bool { return c.Rule == rule.ID })
			if i < 0 {
				if !cluster.Examined {
					unexamined = append(unexamined, cluster.Name)
				}
				continue
			}
			own := cluster.Checks[i]
			if slices.Index(bestFirst, own.Status) > slices.Index(bestFirst, check.Status) {
				check.Status, check.Reason = own.Status, own.Reason
			}
			for _, gap := range own.Gaps {
				check.Gaps = append(check.Gaps, cluster.Name+": "+gap)
			}
		}
		if rest := len(check.Gaps) - shownGaps; rest > 0 {
			check.Gaps = append(check.Gaps[:shownGaps], fmt.Sprintf("and %d more", rest))
		}
		if len(unexamined) > 0 && (check.Status == diagnose.Passed || check.Status == diagnose.NotChecked) {
			check.Status = diagnose.NotChecked
			check.Gaps = append(check.Gaps, diagnose.Counted(len(unexamined), "cluster")+" not examined")
		}
		if check.Status != "" {
			merged = append(merged, check)
		}
	}
	return merged
}

func (p *page) clusters(clusters []Cluster) {
	width := 0
	for _, cluster := range clusters {
		width = max(width, len(cluster.Name))
	}
	for _, cluster := range clusters {
		result := countFindings(cluster.Report)
		if !cluster.Examined {
			result = p.paint(yellow, "not examined: "+cmp.Or(cluster.Reason, "see its finding above"))
		}
		fmt.Fprintf(p, "%s%s  %s\n", cluster.Name, strings.Repeat(" ", width-len(cluster.Name)), result)
	}
	if len(clusters) > 0 {
		p.WriteString("\n")
	}
}
