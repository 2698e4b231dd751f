package report

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/printable"
)

// shownObjects bounds a finding's list of objects. JSON and YAML have them all.
const shownObjects = 10

// page is text in the making.
type page struct {
	strings.Builder
	style
}

func (d Document) text(s style) string {
	p := &page{style: s}
	fmt.Fprintf(p, "%s\n", p.paint(dim, "Examined "+d.Subject))
	for _, note := range d.Notes {
		p.wrapped("", "  ", printable.Line(note))
	}
	p.WriteString("\n")
	p.summary(d)
	for _, finding := range d.Findings {
		// The one block below takes the place of each finding's own.
		if d.IgnoreDifferences != "" {
			finding.Remedy = slices.DeleteFunc(slices.Clone(finding.Remedy), func(step diagnose.Step) bool { return step.Snippet != "" })
		}
		p.finding(finding)
	}
	if d.IgnoreDifferences != "" {
		p.wrapped("", "", "If the chart cannot be changed, add this to the Application. Argo CD then keeps the values of the first sync. Cost: "+diagnose.IgnoreDifferencesCost+".")
		p.verbatim("", d.IgnoreDifferences)
		p.WriteString("\n")
	}
	p.unexplained(d.Unexplained)
	p.clusters(d.Clusters)
	p.checks(d.Checks)
	p.totals(d.Report)
	return p.String()
}

func severityColour(severity diagnose.Severity) colour {
	switch severity {
	case diagnose.Error:
		return red
	case diagnose.Warning:
		return yellow
	}
	return blue
}

func (p *page) finding(f diagnose.Finding) {
	fmt.Fprintf(p, "%s %s: %s\n", p.paint(severityColour(f.Severity), strings.ToUpper(string(f.Severity))), p.paint(bold, f.Rule), p.paint(bold, f.Summary))
	const indent = "            "
	label := ""
	section := func(name string) { label = "  " + p.paint(dim, fmt.Sprintf("%-10s", name)) }
	line := func(text string) {
		p.wrapped(label, indent, text)
		label = indent
	}
	if len(f.Clusters) > 0 {
		section("Clusters")
		line(strings.Join(f.Clusters, ", "))
	}
	if len(f.Clusters) > 1 {
		line("What follows is for " + f.Clusters[0] + ". With -o json each cluster has its own evidence and commands.")
	}
	if f.Follows != "" {
		section("Cause")
		line("See " + f.Follows + " above, and mend that first.")
	}
	failing, others := splitByError(f.Applications)
	if len(failing) > 0 {
		section("Fails")
		line(names(failing, shownNames))
		line(failing[0].Name + " shows " + failing[0].Error)
	}
	if len(others) > 0 {
		section("Affects")
		line(names(others, shownNames))
	}
	section("Objects")
	for i, object := range f.Objects {
		if i == shownObjects {
			line(fmt.Sprintf("and %d more", len(f.Objects)-i))
			break
		}
		text := object.String()
		if object.File != "" {
			text += " (" + object.File + ")"
		}
		if object.Owner != "" {
			text += ", owned by " + object.Owner
		}
		line(text)
	}
	section("Evidence")
	for _, evidence := range f.Evidence {
		line(evidence)
	}
	section("Impact")
	line(f.Impact)
	section("Remedy")
	for _, step := range f.Remedy {
		line(step.Text)
		p.verbatim(indent+"  ", step.Command)
		p.verbatim(indent+"  ", step.Snippet)
	}
	p.WriteString("\n")
}

func (p *page) checks(checks []diagnose.Check) {
	width := 0
	for _, check := range checks {
		width = max(width, len(check.Rule))
	}
	for _, check := range checks {
		status, tint := strings.ReplaceAll(string(check.Status), "-", " "), dim
		switch check.Status {
		case diagnose.Passed:
			tint = green
		case diagnose.Found:
			tint = bold
		case diagnose.NotChecked:
			tint = yellow
		}
		if check.Reason != "" {
			status += ": " + check.Reason
		}
		if check.Status == diagnose.Found && len(check.Gaps) > 0 {
			status += ", and not checked in full"
		}
		fmt.Fprintf(p, "%-*s  %s\n", width, check.Rule, p.paint(tint, status))
		for _, gap := range check.Gaps {
			p.wrapped("  - ", "    ", gap)
		}
	}
}

func countFindings(report diagnose.Report) string {
	return fmt.Sprintf("%s, %s, %d info", diagnose.Counted(report.Count(diagnose.Error), "error"),
		diagnose.Counted(report.Count(diagnose.Warning), "warning"), report.Count(diagnose.Info))
}

func (p *page) totals(report diagnose.Report) {
	summary := countFindings(report)
	partial := 0
	for _, check := range report.Checks {
		if len(check.Gaps) > 0 {
			partial++
		}
	}
	if len(report.Unexplained) > 0 {
		summary += "; " + diagnose.Counted(len(report.Unexplained), "Application") + " with an error that no finding explains"
	}
	if partial > 0 {
		summary += "; " + diagnose.Counted(partial, "rule") + " not checked in full"
	}
	fmt.Fprintf(p, "\n%s\n", p.paint(bold, summary))
}

// wrapped writes prose after a lead that shows as wide as the indent.
func (p *page) wrapped(lead, indent, text string) {
	p.WriteString(lead)
	column := len(indent)
	for i, word := range strings.Split(text, " ") {
		length := utf8.RuneCountInString(word)
		if i > 0 && p.width > 0 && column+1+length > p.width {
			p.WriteString("\n" + indent)
			column = len(indent)
		} else if i > 0 {
			p.WriteString(" ")
			column++
		}
		p.WriteString(word)
		column += length
	}
	p.WriteString("\n")
}

// verbatim never wraps, so that what it writes can be pasted.
func (p *page) verbatim(indent, text string) {
	for line := range strings.Lines(text) {
		fmt.Fprintf(p, "%s%s\n", indent, p.paint(cyan, strings.TrimSuffix(line, "\n")))
	}
}
