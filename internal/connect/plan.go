package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/printable"
)

// Plan is a list of changes, ordered so that stopping after any of them leaves
// the agent working, and a second run finishes the rest. What fails for one
// cluster does not hold up another.
type Plan struct {
	// Warnings are what the user should know before relying on the result.
	Warnings []string
	Outcomes []*Outcome
	Steps    []Step
	// done is the word for a cluster whose steps have all been made.
	done string
}

// Outcome is what becomes of one cluster.
type Outcome struct {
	argocd.ManagedCluster
	Detail string
	// Failed stops the cluster's remaining steps. Left does not: it is work for a Secret's owner.
	Failed, Left error
	Changed      bool
}

// Separator stands between the objects of a manifest.
const Separator = "\n---\n"

// Step is one change.
type Step struct {
	// Title and Details hold no credential.
	Title   string
	Details []string
	// Serves is the clusters that the step is for. It is made only if none of them has failed.
	// If it serves none, its own failure is only a warning.
	Serves []*Outcome
	// Manifest is the objects as JSON or YAML, or for a workload the patch. A deletion has none.
	Manifest []byte
	// Follows marks a wait or a refresh, which changes nothing that a manifest could hold.
	Follows bool
	Apply   func(context.Context) error
}

// NewPlan returns an empty plan. done is "connected" or "disconnected".
func NewPlan(done string, clusters ...argocd.ManagedCluster) *Plan {
	plan := &Plan{done: done}
	for _, cluster := range clusters {
		plan.Outcomes = append(plan.Outcomes, &Outcome{ManagedCluster: cluster})
	}
	return plan
}

// Add appends steps that serve the given clusters.
func (p *Plan) Add(serves []*Outcome, steps ...Step) {
	for _, s := range steps {
		s.Serves = serves
		p.Steps = append(p.Steps, s)
	}
}

// Warn adds a warning.
func (p *Plan) Warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, printable.Line(fmt.Sprintf(format, args...)))
}

// Sound returns the clusters that have not failed so far.
func (p *Plan) Sound() []*Outcome { return slices.DeleteFunc(slices.Clone(p.Outcomes), hasFailed) }

func hasFailed(o *Outcome) bool { return o.Failed != nil }

// FailAll gives err, which may be nil, to the clusters that have no failure yet.
func FailAll(outcomes []*Outcome, err error) {
	for _, o := range outcomes {
		o.Failed = cmp.Or(o.Failed, err)
	}
}

// pending returns the steps that no failure has ruled out so far.
func (p *Plan) pending() []Step {
	return slices.DeleteFunc(slices.Clone(p.Steps), func(s Step) bool { return slices.ContainsFunc(s.Serves, hasFailed) })
}

// Empty reports whether there is no change to make.
func (p *Plan) Empty() bool { return len(p.pending()) == 0 }

// Run describes each change in turn and, unless this is a dry run, makes it. Err then says what failed.
// It returns the line to end with, which is done if every cluster has changed as asked.
func (p *Plan) Run(ctx context.Context, out io.Writer, dryRun bool, done string) string {
	if p.Empty() {
		done = "Nothing to change."
	}
	for _, s := range p.pending() {
		if at := slices.IndexFunc(s.Serves, hasFailed); at >= 0 {
			FailAll(s.Serves, s.Serves[at].Failed)
			continue
		}
		fmt.Fprintln(out, printable.Line(s.Title))
		for _, detail := range s.Details {
			fmt.Fprintln(out, "  "+printable.Line(detail))
		}
		if dryRun {
			done = "Dry run: nothing was changed."
			continue
		}
		err := s.Apply(ctx)
		switch {
		case err == nil:
			for _, o := range s.Serves {
				o.Changed = true
			}
		case len(s.Serves) == 0:
			fmt.Fprintln(out, "  Warning:", printable.Line(err.Error()))
		default:
			FailAll(s.Serves, fmt.Errorf("stopped at %q, and can be run again: %w", s.Title, err))
		}
	}
	if p.Err() != nil && (!dryRun || p.Empty()) {
		return ""
	}
	return done + "\n"
}

// Err is nil if no cluster has failed or is left to an owner. For one cluster it is that cluster's error.
func (p *Plan) Err() error {
	var problems []error
	for _, o := range p.Outcomes {
		if err := errors.Join(o.Failed, o.Left); err != nil {
			problems = append(problems, err)
		}
	}
	switch {
	case len(problems) == 0:
		return nil
	case len(p.Outcomes) == 1:
		return problems[0]
	}
	return fmt.Errorf("%d of %d clusters are not %s; the first: %w", len(problems), len(p.Outcomes), p.done, problems[0])
}

// WriteTable writes a row for each cluster, if there are several.
func (p *Plan) WriteTable(out io.Writer) error {
	if len(p.Outcomes) < 2 {
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\nCLUSTER\tRESULT\tDETAIL")
	for _, o := range p.Outcomes {
		result, detail := "unchanged", o.Detail
		switch {
		case o.Failed != nil:
			result, detail = "failed", o.Failed.Error()
		case o.Left != nil:
			result, detail = "left to its owner", o.Left.Error()
		case o.Changed:
			result = p.done
		case slices.ContainsFunc(p.Steps, func(s Step) bool { return slices.Contains(s.Serves, o) }):
			result = "to be " + p.done
		}
		detail, _, _ = strings.Cut(detail, "\n")
		fmt.Fprintf(table, "%s\t%s\t%s\n", printable.Line(o.Name), result, printable.Line(detail))
	}
	return table.Flush()
}

// WriteYAML writes the changes as manifests. Those of Secrets hold their credentials.
func (p *Plan) WriteYAML(out io.Writer) error {
	var text strings.Builder
	for _, s := range p.pending() {
		if s.Follows {
			continue
		}
		for object := range strings.SplitSeq(strings.TrimPrefix(string(s.Manifest), Separator), Separator) {
			fmt.Fprintf(&text, "---\n# %s\n", printable.Line(s.Title))
			if object == "" {
				continue
			}
			manifest, err := yaml.JSONToYAML([]byte(object))
			if err != nil {
				return err
			}
			text.Write(manifest)
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}
