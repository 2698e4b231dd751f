package diagnose

import (
	"fmt"
	"slices"
	"strings"
)

var hotLoop = Rule{
	ID:    "hot-loop",
	Doc:   "Controllers undo each other's writes to one object without end.",
	needs: []Input{InputWrites},
	check: func(p *ruleRun) {
		for _, loop := range p.Observed.Loops {
			p.report(loop.Object.subject(), loop.finding(p.State))
		}
	},
}

func (l WriteLoop) finding(s *State) Finding {
	finding := Finding{
		Severity: Warning,
		Summary:  fmt.Sprintf("%s is rewritten %.1f times a second", l.Object, l.Rate),
		Objects:  []Object{l.Object},
		Evidence: []string{fmt.Sprintf("%.1f writes a second", l.Rate)},
		Impact: "Each write goes to etcd and wakes every watcher. Argo CD refreshes the Application each time, " +
			"which flips between Synced and OutOfSync.",
		Remedy: []Step{{
			Text:    "See which manager owns which field:",
			Command: s.kubectlOn("get", l.Object, "--show-managed-fields", "--output=yaml"),
		}, {
			Text: "Leave the field to one writer: have the other set the same value, or none.",
		}},
	}
	if len(l.Managers) > 0 {
		finding.Evidence = append(finding.Evidence, "Field managers: "+strings.Join(l.Managers, ", "))
	}
	if len(l.Fields) > 0 {
		finding.Evidence = append(finding.Evidence, "Alternating: "+strings.Join(l.Fields, ", "))
	}
	if l.Damped {
		finding.Evidence = append(finding.Evidence, "Breakwater slows the caller behind it with 429")
	}
	if len(l.Managers) > 1 {
		finding.Remedy = append(finding.Remedy, l.yieldStep())
	}
	return finding
}

// yieldStep makes Argo CD the side that gives way, if it is one of the writers.
func (l WriteLoop) yieldStep() Step {
	others := slices.DeleteFunc(slices.Clone(l.Managers), func(manager string) bool { return strings.HasPrefix(manager, "argocd") })
	if len(others) == len(l.Managers) || len(others) == 0 || l.Object.Kind == "" {
		return Step{Text: "Where one writer is the platform, which you cannot change, copy its value into the other's configuration."}
	}
	return Step{
		Text: withCost("To make Argo CD give way, add this to the Application's ignoreDifferences, with the sync option RespectIgnoreDifferences=true",
			"Argo CD no longer shows or undoes any change that those managers make to the object"),
		Snippet: snippet([]ignoredDifference{{Group: l.Object.Group, Kind: l.Object.Kind, Name: l.Object.Name, Managers: others}}),
	}
}
