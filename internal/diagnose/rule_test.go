package diagnose

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
)

func now() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) }

// fullyRead marks every input of a state as read.
func fullyRead(state State) *State {
	state.Now = now()
	for _, rule := range Rules() {
		state.Coverage.Read(slices.Concat(rule.needs, rule.uses)...)
	}
	return &state
}

// outcome is a rule's first finding as "severity: summary", or else its status.
func outcome(rule Rule, state *State) string {
	check, findings := rule.run(state)
	if len(findings) == 0 {
		return string(check.Status)
	}
	return string(findings[0].Severity) + ": " + findings[0].Summary
}

func expect(t *testing.T, rule Rule, state *State, want string) {
	t.Helper()
	if got := outcome(rule, state); !strings.HasPrefix(got, want) {
		t.Errorf("%s: want %q, got %q", rule.ID, want, got)
	}
}

func TestUnreadIsNeverHealthy(t *testing.T) {
	for _, rule := range Rules() {
		expect(t, rule, &State{}, "not-checked")
		expect(t, rule, fullyRead(State{}), "passed")
		for _, input := range slices.Concat(rule.needs, rule.uses) {
			state := fullyRead(State{})
			state.Coverage.Miss(input, "forbidden")
			expect(t, rule, state, "not-checked")
		}
		state := fullyRead(State{})
		state.Coverage.MissAll("no answer")
		expect(t, rule, state, "not-checked")
		state.Coverage.Skip("offline", rule.needs[0])
		expect(t, rule, state, "skipped")
	}
}

func TestEveryRuleHasASectionInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/findings.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, rule := range Rules() {
		if !strings.Contains(string(manual), "\n### "+rule.ID+"\n") {
			t.Errorf("docs/findings.md has no section for %s", rule.ID)
		}
	}
}

func TestNamesAreValidAndDistinct(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		subject := rapid.StringN(0, 400, -1).Draw(t, "subject")
		name := findingName("kept-hook", subject)
		if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 {
			t.Fatalf("%q: %v", name, problems)
		}
		if name == findingName("kept-hook", subject+":") {
			t.Fatalf("two subjects share %q", name)
		}
	})
}

func TestTextFromAClusterStaysText(t *testing.T) {
	const name = "-it's $(echo one) `echo two`; *"
	object := Object{Kind: "Secret", Namespace: "default", Name: name}
	state := fullyRead(State{
		KubectlFlags: []string{"--context=my cluster"},
		Observed:     Observed{Loops: []WriteLoop{{Object: object, Managers: []string{"\x1b[2J\n\u202e" + strings.Repeat("x", 5000)}}}},
	})
	finding := Run(state).Findings[0]
	for _, line := range finding.Evidence {
		if strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) || len(line) > maxLineBytes+10 {
			t.Errorf("evidence is not plain and short: %q", line)
		}
	}
	words, err := exec.CommandContext(t.Context(), "sh", "-c", `kubectl() { printf '%s\n' "$@"; }; `+finding.Remedy[0].Command).Output()
	if want := "--context=my cluster\nget\nsecret/" + name + "\n--namespace=default\n"; err != nil || !strings.HasPrefix(string(words), want) {
		t.Errorf("the shell split the remedy into %q (%v)", words, err)
	}
}
