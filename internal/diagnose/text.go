package diagnose

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"breakwater.dev/breakwater/internal/printable"
)

// Error texts come from servers that may be broken in any way, so a finding
// bounds them.
const (
	maxLineBytes = 1000
	maxLines     = 20
)

func plainLine(text string) string { return printable.Short(text, maxLineBytes) }

func plainLines(lines []string) []string {
	var out []string
	for _, line := range lines[:min(len(lines), maxLines)] {
		out = append(out, plainLine(line))
	}
	if rest := len(lines) - maxLines; rest > 0 {
		out = append(out, fmt.Sprintf("and %d more", rest))
	}
	return out
}

// plain makes every string of a finding safe to print. Snippets already are:
// the YAML encoder escapes them.
func (f Finding) plain() Finding {
	f.Summary, f.Impact, f.Evidence = plainLine(f.Summary), plainLine(f.Impact), plainLines(f.Evidence)
	f.Objects, f.Remedy = slices.Clone(f.Objects), slices.Clone(f.Remedy)
	for i, o := range f.Objects {
		f.Objects[i] = Object{
			Group: plainLine(o.Group), Kind: plainLine(o.Kind), Resource: plainLine(o.Resource),
			Namespace: plainLine(o.Namespace), Name: plainLine(o.Name), File: plainLine(o.File), Owner: plainLine(o.Owner),
		}
	}
	for i, step := range f.Remedy {
		f.Remedy[i].Text, f.Remedy[i].Command = plainLine(step.Text), printable.Line(step.Command)
	}
	return f
}

// Counted writes "1 CRD" or "2 CRDs".
func Counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}

// Size writes a number of bytes for people.
func Size(bytes int) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
