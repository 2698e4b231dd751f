package connect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/printable"
)

// Plan is a list of changes, ordered so that stopping after any of them leaves
// Argo CD working, and a second run finishes the rest. What fails for one
// cluster does not hold up another.
type Plan struct {
	// Warnings are what the user should know before relying on the result.
	Warnings []string
	// done is the word for a cluster whose steps have all been made.
	done     string
	outcomes []*outcome
	steps    []step
	// fields lists, for each text that WriteFields prints, the Secrets that need it.
	fields map[string][]string
}

// outcome is what becomes of one cluster.
type outcome struct {
	Cluster
	detail string
	// failed stops the cluster's remaining steps. left does not: it is work for a Secret's owner.
	failed, left error
	changed      bool
}

type step struct {
	// title and details hold no credential.
	title   string
	details []string
	// serves is the clusters that the step is for. It is made only if none of them has failed.
	serves []*outcome
	// manifest is the object as JSON, or for a workload the patch. A deletion has none.
	manifest []byte
	// follows marks a wait or a refresh, which changes nothing that a manifest could hold.
	follows bool
	apply   func(context.Context) error
}

func newPlan(done string, clusters []Cluster) *Plan {
	plan := &Plan{done: done}
	for _, cluster := range clusters {
		plan.outcomes = append(plan.outcomes, &outcome{Cluster: cluster})
	}
	return plan
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, printable.Line(fmt.Sprintf(format, args...)))
}

func hasFailed(o *outcome) bool { return o.failed != nil }

func failAll(outcomes []*outcome, err error) {
	for _, o := range outcomes {
		if o.failed == nil {
			o.failed = err
		}
	}
}

// pending returns the steps that no failure has ruled out so far.
func (p *Plan) pending() []step {
	return slices.DeleteFunc(slices.Clone(p.steps), func(s step) bool { return slices.ContainsFunc(s.serves, hasFailed) })
}

// Empty reports whether there is no change to make.
func (p *Plan) Empty() bool { return len(p.pending()) == 0 }

// Describe writes the changes for a person to read.
func (p *Plan) Describe(out io.Writer) {
	for _, s := range p.pending() {
		s.describe(out)
	}
}

func (s step) describe(out io.Writer) {
	fmt.Fprintln(out, s.title)
	for _, detail := range s.details {
		fmt.Fprintln(out, "  "+printable.Line(detail))
	}
}

// Apply describes and makes each change in turn. Err says what failed.
func (p *Plan) Apply(ctx context.Context, out io.Writer) {
	for _, s := range p.pending() {
		if at := slices.IndexFunc(s.serves, hasFailed); at >= 0 {
			failAll(s.serves, s.serves[at].failed)
			continue
		}
		s.describe(out)
		err := s.apply(ctx)
		switch {
		case err == nil:
			for _, o := range s.serves {
				o.changed = true
			}
		case len(s.serves) == 0:
			fmt.Fprintln(out, "  Warning:", printable.Line(err.Error()))
		default:
			failAll(s.serves, fmt.Errorf("stopped at %q, and can be run again: %w", s.title, err))
		}
	}
}

// Err is nil if no cluster has failed or is left to an owner. For one cluster it is that cluster's error.
func (p *Plan) Err() error {
	var problems []error
	for _, o := range p.outcomes {
		if err := errors.Join(o.failed, o.left); err != nil {
			problems = append(problems, err)
		}
	}
	switch {
	case len(problems) == 0:
		return nil
	case len(p.outcomes) == 1:
		return problems[0]
	}
	return fmt.Errorf("%d of %d clusters are not %s; the first: %w", len(problems), len(p.outcomes), p.done, problems[0])
}

// WriteTable writes a row for each cluster, if there are several.
func (p *Plan) WriteTable(out io.Writer) error {
	if len(p.outcomes) < 2 {
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\nCLUSTER\tRESULT\tDETAIL")
	for _, o := range p.outcomes {
		result, detail := "unchanged", o.detail
		switch {
		case o.failed != nil:
			result, detail = "failed", o.failed.Error()
		case o.left != nil:
			result, detail = "left to its owner", o.left.Error()
		case o.changed:
			result = p.done
		case p.touches(o):
			result = "to be " + p.done
		}
		detail, _, _ = strings.Cut(detail, "\n")
		fmt.Fprintf(table, "%s\t%s\t%s\n", printable.Line(o.Name), result, printable.Line(detail))
	}
	return table.Flush()
}

func (p *Plan) touches(o *outcome) bool {
	return slices.ContainsFunc(p.steps, func(s step) bool { return slices.Contains(s.serves, o) })
}

// WriteYAML writes the changes as manifests. Those of Secrets hold their credentials.
func (p *Plan) WriteYAML(out io.Writer) error {
	var text strings.Builder
	for _, s := range p.pending() {
		if s.follows {
			continue
		}
		fmt.Fprintf(&text, "---\n# %s\n", s.title)
		if s.manifest == nil {
			continue
		}
		manifest, err := yaml.JSONToYAML(s.manifest)
		if err != nil {
			return err
		}
		text.Write(manifest)
	}
	_, err := io.WriteString(out, text.String())
	return err
}
