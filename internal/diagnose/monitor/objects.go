package monitor

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/apiserver/v1alpha1"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/printable"
	"breakwater.dev/breakwater/internal/source"
)

func gapName(check diagnose.Check) string { return "not-checked." + check.Rule }

// apiFindings returns the findings, and one more for each rule with a gap, since an
// empty list would read as a healthy cluster.
func (o *outcome) apiFindings() []v1alpha1.Finding {
	var findings []v1alpha1.Finding
	for _, finding := range o.report.Findings {
		findings = append(findings, o.apiFinding(finding, true))
	}
	for _, check := range o.report.Checks {
		if len(check.Gaps) > 0 {
			findings = append(findings, o.apiFinding(diagnose.Finding{
				Name: gapName(check), Rule: check.Rule, Severity: diagnose.Info, Evidence: check.Gaps,
				Summary: "The rule " + check.Rule + " was not checked in full",
				Impact:  "This fault may be present with no finding to say so.",
				Remedy:  []diagnose.Step{{Text: "Your own credentials may see more than Breakwater's:", Command: "breakwater doctor"}},
			}, false))
		}
	}
	return findings
}

func (o *outcome) apiFinding(f diagnose.Finding, checked bool) v1alpha1.Finding {
	finding := v1alpha1.Finding{
		ObjectMeta: metav1.ObjectMeta{
			Name:              f.Name,
			CreationTimestamp: metav1.NewTime(o.since[f.Name]),
			Labels: map[string]string{
				v1alpha1.LabelRule: f.Rule, v1alpha1.LabelSeverity: string(f.Severity), v1alpha1.LabelChecked: strconv.FormatBool(checked),
			},
		},
		Rule: f.Rule, Severity: v1alpha1.Severity(f.Severity), Summary: f.Summary, Evidence: slices.Clone(f.Evidence), Impact: f.Impact,
	}
	for _, object := range f.Objects {
		finding.Objects = append(finding.Objects, v1alpha1.ObjectReference{
			Group: object.Group, Kind: object.Kind, Resource: object.Resource, Namespace: object.Namespace, Name: object.Name, Owner: object.Owner,
		})
	}
	for _, step := range f.Remedy {
		finding.Remedy = append(finding.Remedy, v1alpha1.RemedyStep(step))
	}
	return finding
}

// apiSources returns one object for each group/version, by group.
func (m *Monitor) apiSources() ([]v1alpha1.APISource, error) {
	statuses, built := m.inputs.Sources()
	if !built {
		return nil, errors.New("the first documents are still being built")
	}
	var sources []v1alpha1.APISource
	for _, status := range statuses {
		sources = append(sources, apiSource(status))
	}
	slices.SortFunc(sources, func(a, b v1alpha1.APISource) int {
		return slices.Compare([]string{a.Group, a.Version}, []string{b.Group, b.Version})
	})
	return sources, nil
}

func apiSource(status source.Status) v1alpha1.APISource {
	gv := status.GroupVersion
	object := v1alpha1.APISource{
		ObjectMeta: metav1.ObjectMeta{
			Name:   strings.TrimSuffix(gv.Version+"."+gv.Group, "."),
			Labels: map[string]string{v1alpha1.LabelOrigin: string(status.Origin), v1alpha1.LabelState: string(status.State())},
		},
		Group: gv.Group, Version: gv.Version, Origin: v1alpha1.Origin(status.Origin), State: v1alpha1.State(status.State()),
		SizeBytes: status.Bytes, Updated: metav1.NewTime(status.Updated),
	}
	for _, note := range status.Notes {
		reason := printable.Line(note.Detail)
		object.Reasons = append(object.Reasons, string(note.Cause)+": "+reason)
		if note.State == source.Withheld {
			object.Withheld = append(object.Withheld, v1alpha1.WithheldResource{Resource: note.Resource, Reason: reason})
		}
	}
	return object
}
