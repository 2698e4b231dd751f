package report

import (
	"fmt"
	"slices"
	"strings"

	"breakwater.dev/breakwater/internal/diagnose"
)

// These bound the text. JSON and YAML have everything.
const (
	summaryFindings = 8
	summaryNames    = 5
	shownNames      = 30
	shownErrors     = 20
)

// summary fits a screen: a line for each finding and its Applications, and what the report cannot speak for.
func (p *page) summary(d Document) {
	if len(d.Findings) < 2 && len(d.Clusters) == 0 {
		return
	}
	fmt.Fprintln(p, p.paint(bold, countFindings(d.Report)))
	for i, f := range d.Findings {
		if i == summaryFindings {
			fmt.Fprintf(p, "  and %d more\n", len(d.Findings)-i)
			break
		}
		text := f.Rule
		if len(f.Clusters) > 0 {
			text += " in " + joined(f.Clusters, summaryNames)
		}
		if text += ": " + f.Summary; f.Follows != "" {
			text += ", as a result"
		}
		const indent = "          "
		p.wrapped("  "+p.paint(severityColour(f.Severity), fmt.Sprintf("%-8s", f.Severity)), indent, text)
		failing, others := splitByError(f.Applications)
		if len(failing) > 0 {
			p.wrapped(indent, indent, "fails "+counted(failing))
		}
		if len(others) > 0 && f.Severity != diagnose.Info {
			p.wrapped(indent, indent, "affects "+counted(others))
		}
	}
	if len(d.Unexplained) > 0 {
		p.wrapped("", "  ", "No finding explains the error of "+counted(d.Unexplained))
	}
	var unexamined []string
	for _, cluster := range d.Clusters {
		if !cluster.Examined {
			unexamined = append(unexamined, cluster.Name)
		}
	}
	if len(unexamined) > 0 {
		p.wrapped("", "  ", fmt.Sprintf("%s could not be examined: %s", diagnose.Counted(len(unexamined), "cluster"), joined(unexamined, summaryNames)))
	}
	p.WriteString("\n")
}

// unexplained gives each error once, with the Applications that have it.
func (p *page) unexplained(applications []diagnose.Affected) {
	if len(applications) == 0 {
		return
	}
	fmt.Fprintln(p, p.paint(bold, "Applications with an error that no finding explains"))
	rest := slices.Clone(applications)
	for shown := 0; len(rest) > 0 && shown < shownErrors; shown++ {
		first := rest[0]
		same := func(a diagnose.Affected) bool { return a.Error == first.Error && a.Cluster == first.Cluster }
		heading := names(slices.DeleteFunc(slices.Clone(rest), func(a diagnose.Affected) bool { return !same(a) }), shownNames)
		if first.Cluster != "" {
			heading += " in " + first.Cluster
		}
		p.wrapped("  ", "    ", heading+": "+first.Error)
		rest = slices.DeleteFunc(rest, same)
	}
	if len(rest) > 0 {
		p.wrapped("  ", "    ", "and "+counted(rest))
	}
	p.WriteString("\n")
}

func splitByError(applications []diagnose.Affected) (failing, others []diagnose.Affected) {
	for _, application := range applications {
		if application.Error != "" {
			failing = append(failing, application)
		} else {
			others = append(others, application)
		}
	}
	return failing, others
}

func counted(applications []diagnose.Affected) string {
	return diagnose.Counted(len(applications), "Application") + ": " + names(applications, summaryNames)
}

func names(applications []diagnose.Affected, most int) string {
	all := make([]string, len(applications))
	for i, application := range applications {
		all[i] = application.Name
	}
	return joined(all, most)
}

func joined(names []string, most int) string {
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
