package diagnose

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
)

// Rule detects one kind of fault.
type Rule struct {
	ID string
	// Doc says in one line what the rule looks for.
	Doc string

	// A run that skips one of needs skips the rule. It can do without uses, but
	// a failure to read either leaves the rule not checked.
	needs, uses []Input
	check       func(*ruleRun)
}

// Rules returns every rule.
func Rules() []Rule {
	return []Rule{
		shadowedCRD, frozenOpenAPI, invalidOpenAPI, heavyCRDs, heavyResource,
		unavailableAPIService, orphanAPIService, slowDiscovery,
		unlistableResource, forbiddenResource, unwatchableResource, conversionWebhookDown,
		stuckCRD, crdChurn,
		webhookUnreachable, webhookSelfBlocking, webhookBlocksSystemPods, webhookCertificate,
		unstableRender, hotLoop, keptHook, unusableCluster, conflictingSecrets,
		removedAPIVersion, unknownKind, undeclaredField, tooLargeToApply, storedVersionDropped,
	}
}

// Status is the outcome of one rule.
type Status string

const (
	// Passed means that the rule read all that it needs and found nothing.
	Passed Status = "passed"
	// Found means that the rule has findings. It may have gaps as well.
	Found Status = "found"
	// NotChecked means that the rule found nothing, but could not see everything.
	NotChecked Status = "not-checked"
	// Skipped means that the rule does not apply to this kind of run.
	Skipped Status = "skipped"
)

// Check is the outcome of one rule, with what it could not see.
type Check struct {
	Rule   string `json:"rule"`
	Status Status `json:"status"`
	// Gaps says what could not be read or decided.
	Gaps []string `json:"gaps,omitempty"`
	// Reason says why the rule was skipped.
	Reason string `json:"reason,omitempty"`
}

// Report is the outcome of a run, with the most urgent findings first.
type Report struct {
	Findings []Finding `json:"findings"`
	Checks   []Check   `json:"checks"`
	// Unexplained holds the Applications with an error that no finding explains.
	Unexplained []Affected `json:"unexplained,omitempty"`
}

// Count returns the number of findings of one severity.
func (r Report) Count(severity Severity) int {
	count := 0
	for _, finding := range r.Findings {
		if finding.Severity == severity {
			count++
		}
	}
	return count
}

// Run applies every rule to the state.
func Run(state *State) Report { return run(state, Rules()...) }

// RunOnRenders applies the one rule that compares two renders.
func RunOnRenders(drifts []Drift) Report {
	state := &State{Drifts: drifts}
	state.Coverage.Read(InputRenders)
	return run(state, unstableRender)
}

func run(state *State, rules ...Rule) Report {
	report := Report{Findings: []Finding{}}
	for _, rule := range rules {
		if input := rule.needs[0]; input.occasional() && !state.Coverage.read[input] {
			continue
		}
		check, findings := rule.run(state)
		report.Checks = append(report.Checks, check)
		report.Findings = append(report.Findings, findings...)
	}
	linkCauses(report.Findings)
	report.Unexplained = state.linkApplications(report.Findings)
	Sort(report.Findings)
	return report
}

func (r Rule) run(state *State) (Check, []Finding) {
	for _, input := range r.needs {
		if reason, skipped := state.Coverage.skipped[input]; skipped {
			return Check{Rule: r.ID, Status: Skipped, Reason: reason}, nil
		}
	}
	p := &ruleRun{State: state, rule: r.ID, reported: sets.New[string]()}
	r.check(p)
	slices.Sort(p.gaps)
	var gaps []string
	if reason := state.Coverage.outdated; reason != "" {
		gaps = append(gaps, reason)
	}
	for _, input := range slices.Concat(r.needs, r.uses) {
		gaps = append(gaps, state.Coverage.missing(input)...)
	}
	check := Check{Rule: r.ID, Status: Passed, Gaps: plainLines(append(gaps, p.gaps...))}
	switch {
	case len(p.findings) > 0:
		check.Status = Found
	case len(check.Gaps) > 0:
		check.Status = NotChecked
	}
	return check, p.findings
}

// ruleRun is one rule's view of a State, and what the rule has said so far.
type ruleRun struct {
	*State
	rule     string
	findings []Finding
	reported sets.Set[string]
	gaps     []string
	// compiler is costly, and so is made on first use.
	compiler cel.ConditionCompiler
}

// report adds a finding about a subject. The first one for a subject wins.
func (p *ruleRun) report(subject string, finding Finding) {
	finding.Rule, finding.Name = p.rule, findingName(p.rule, subject)
	if p.OnlyPlanned && !slices.ContainsFunc(finding.Objects, Object.planned) {
		return
	}
	if !p.reported.Has(finding.Name) {
		p.reported.Insert(finding.Name)
		p.findings = append(p.findings, finding.plain())
	}
}

// undecided records that the rule cannot judge an object from what is known.
func (p *ruleRun) undecided(object Object, reason string) {
	if !p.OnlyPlanned || object.planned() {
		p.gaps = append(p.gaps, object.String()+": "+reason)
	}
}
