package connect

import (
	"context"
	"fmt"
	"io"
	"strings"

	"sigs.k8s.io/yaml"
)

// Plan is a list of changes, ordered so that stopping after any of them leaves
// Argo CD working, and a second run finishes the rest.
type Plan struct {
	// Warnings are what the user should know before relying on the result.
	Warnings []string
	steps    []step
}

type step struct {
	// title and details hold no credential.
	title   string
	details []string
	// manifest is the object as JSON, or for a workload the patch. A deletion or a wait has none.
	manifest []byte
	waits    bool
	apply    func(context.Context) error
}

// Empty reports whether all is already as asked.
func (p Plan) Empty() bool { return len(p.steps) == 0 }

// Describe writes the changes for a person to read.
func (p Plan) Describe(out io.Writer) {
	for _, s := range p.steps {
		s.describe(out)
	}
}

func (s step) describe(out io.Writer) {
	fmt.Fprintln(out, s.title)
	for _, detail := range s.details {
		fmt.Fprintln(out, "  "+detail)
	}
}

// Apply describes and makes each change in turn.
func (p Plan) Apply(ctx context.Context, out io.Writer) error {
	for _, s := range p.steps {
		s.describe(out)
		if err := s.apply(ctx); err != nil {
			return fmt.Errorf("stopped at %q, and can be run again: %w", s.title, err)
		}
	}
	return nil
}

// WriteYAML writes the changes as manifests. Those of Secrets hold their credentials.
func (p Plan) WriteYAML(out io.Writer) error {
	var text strings.Builder
	for _, s := range p.steps {
		if s.waits {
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
