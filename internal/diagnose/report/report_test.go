package report

import (
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"breakwater.dev/breakwater/internal/diagnose"
)

func TestText(t *testing.T) {
	document := New("a cluster", diagnose.Report{
		Findings: []diagnose.Finding{{
			Rule: "one", Severity: diagnose.Error, Summary: "It broke",
			Objects:  []diagnose.Object{{Kind: "Secret", Name: "s", File: "f.yaml:3"}},
			Evidence: []string{"first", "second"},
			Impact:   "Prose is wrapped to fit the terminal.",
			Remedy:   []diagnose.Step{{Text: "Run:", Command: "a command is never wrapped, so it can be pasted"}},
		}},
		Checks: []diagnose.Check{
			{Rule: "one", Status: diagnose.Found},
			{Rule: "other", Status: diagnose.NotChecked, Gaps: []string{"timed out"}},
		},
	})
	const want = `Examined a cluster

ERROR one: It broke
  Objects   Secret s (f.yaml:3)
  Evidence  first
            second
  Impact    Prose is wrapped to fit the
            terminal.
  Remedy    Run:
              a command is never wrapped, so it can be pasted

one    found
other  not checked
  - timed out

1 error, 0 warnings, 0 info; 1 rule not checked in full
`
	if diff := cmp.Diff(want, document.text(style{width: 40})); diff != "" {
		t.Error(diff)
	}
	coloured := document.text(style{width: 40, colour: true})
	if !strings.Contains(coloured, "\x1b[1;31mERROR") || regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(coloured, "") != want {
		t.Errorf("colour must add to the text and not move it:\n%s", coloured)
	}
}

func TestEqualFindingsStandOnceInAFleet(t *testing.T) {
	examined := func(name string, findings ...diagnose.Finding) Cluster {
		return Cluster{Name: name, Examined: true, Report: diagnose.Report{Findings: findings, Checks: []diagnose.Check{{Rule: "stuck-crd", Status: diagnose.Passed}}}}
	}
	lost := func(name string) Cluster {
		return Cluster{Name: name, Report: diagnose.RunOnUnusable(diagnose.UnusableCluster{Problem: name + " is away"})}
	}
	warning, failure := diagnose.Finding{Name: "a", Severity: diagnose.Warning}, diagnose.Finding{Name: "a", Severity: diagnose.Error}
	document := NewFleet("five", []Cluster{examined("one", warning), examined("two", failure), examined("three", warning), lost("four"), lost("five")})
	var groups [][]string
	for _, finding := range document.Findings {
		groups = append(groups, finding.Clusters)
	}
	if diff := cmp.Diff([][]string{{"two"}, {"four"}, {"five"}, {"one", "three"}}, groups); diff != "" {
		t.Error(diff)
	}
	text := document.text(style{})
	for _, want := range []string{"Clusters  one, three", "five is away", "three  0 errors, 1 warning", "stuck-crd         not checked\n  - 2 clusters not examined"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

func TestTheSummaryComesFirst(t *testing.T) {
	finding := diagnose.Finding{
		Name: "a", Rule: "one", Severity: diagnose.Error, Summary: "It broke",
		Applications: []diagnose.Affected{{Name: "calm"}, {Name: "shop", Error: "ComparisonError: lost"}},
	}
	text := NewFleet("two", []Cluster{
		{Name: "prod", Examined: true, Report: diagnose.Report{Findings: []diagnose.Finding{finding}}},
		{Name: "far", Reason: "no route", Report: diagnose.Report{Unexplained: []diagnose.Affected{{Name: "blog", Error: "no repository"}, {Name: "wiki", Error: "no repository"}}}},
	}).text(style{})
	const summary = `Examined two

1 error, 0 warnings, 0 info
  error   one in prod: It broke
          fails 1 Application: shop
          affects 1 Application: calm
No finding explains the error of 2 Applications: blog, wiki
1 cluster could not be examined: far

ERROR one`
	if !strings.HasPrefix(text, summary) || !strings.Contains(text, "shop shows ComparisonError: lost") || !strings.Contains(text, "blog, wiki in far: no repository") {
		t.Error(text)
	}
}

func TestAFindingCountsIfAnyReplicaHasIt(t *testing.T) {
	replica := func(status diagnose.Status, findings ...diagnose.Finding) []Cluster {
		return []Cluster{{Name: "prod", Report: diagnose.Report{Findings: findings, Checks: []diagnose.Check{{Rule: "one", Status: status}}}}}
	}
	warning, failure := diagnose.Finding{Name: "a", Severity: diagnose.Warning}, diagnose.Finding{Name: "a", Severity: diagnose.Error}
	merged := Merge(Merge(replica(diagnose.Passed), replica(diagnose.Found, warning)), replica(diagnose.Found, failure))
	if diff := cmp.Diff(replica(diagnose.Found, failure), merged); diff != "" {
		t.Error(diff)
	}
}
