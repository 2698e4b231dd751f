package top

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/printable"
)

// Order is a value of --sort-by.
type Order string

// The orders.
const (
	ByBytes   Order = "bytes"
	ByObjects Order = "objects"
	ByChanges Order = "changes"
)

// Set, String and Type make an Order a flag.
func (o *Order) Set(value string) error {
	if !slices.Contains([]Order{ByBytes, ByObjects, ByChanges}, Order(value)) {
		return errors.New("must be bytes, objects or changes")
	}
	*o = Order(value)
	return nil
}

func (o *Order) String() string { return string(*o) }
func (o *Order) Type() string   { return "bytes|objects|changes" }

func (o Order) compare(a, b Kind) int {
	first := 0
	switch o {
	case ByObjects:
		first = b.Objects - a.Objects
	case ByChanges:
		first = cmp.Compare(b.ChangesPerSecond, a.ChangesPerSecond)
	}
	return cmp.Or(first, b.Bytes-a.Bytes, cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind))
}

// Text returns the report for people, with at most that many kinds.
func (r Report) Text(rows int, withLeaves bool) string {
	var out strings.Builder
	fmt.Fprintf(&out, "Weighed %s\n", r.Subject)
	for _, note := range r.Notes {
		fmt.Fprintln(&out, printable.Line(note))
	}
	for _, cluster := range r.Clusters {
		if cluster.Uncounted != "" {
			fmt.Fprintln(&out, printable.Line("In "+cluster.Name+", "+cluster.Uncounted))
		}
		if cluster.Reason != "" {
			fmt.Fprintln(&out, printable.Line(cluster.Name+" is not counted: "+cluster.Reason))
		} else if cluster.Doubt != "" && r.judged {
			fmt.Fprintln(&out, printable.Line("Nothing is excluded in "+cluster.Name+": "+cluster.Doubt))
		}
	}
	table := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\nKIND\tOBJECTS\tEACH LIST\tCHANGES/S\tNEEDED BY")
	var rest Cost
	for i, kind := range r.Kinds {
		if i < rows {
			writeRow(table, printable.Line(kind.groupKind().String()), kind.Cost, kind.AtLeast, kind.neededBy())
		} else {
			rest.add(kind.Cost)
		}
	}
	if len(r.Kinds) > rows {
		writeRow(table, diagnose.Counted(len(r.Kinds)-rows, "other kind"), rest, false, "-")
	}
	writeRow(table, "Total", r.Total, false, "-")
	_ = table.Flush() // A Builder takes all.

	if !r.judged {
		out.WriteString("\nWithout Argo CD's Applications, no exclusion is known to be safe. Run top on Argo CD's cluster.\n")
	} else {
		r.writeProposals(&out, withLeaves)
	}
	return out.String()
}

func (r Report) writeProposals(out *strings.Builder, withLeaves bool) {
	chosen, safe := r.Exclusions, cmp.Or(r.Exclusions, &Proposal{}).Kinds
	if len(safe) == 0 {
		out.WriteString("\nNo kind that is worth excluding is free of all Applications and their trees.\n")
	} else {
		fmt.Fprintf(out, "\nNo Application manages or shows: %s\nExclusions save %s.\n", printable.Line(strings.Join(safe, ", ")), r.saving(chosen))
	}
	if r.WithLeaves != nil {
		leaves := slices.DeleteFunc(slices.Clone(r.WithLeaves.Kinds), func(kind string) bool { return slices.Contains(safe, kind) })
		fmt.Fprintf(out, "\nTrees show, and no Application manages: %s\nWith --leaves, which takes those out of the trees, exclusions save %s.\n",
			printable.Line(strings.Join(leaves, ", ")), r.saving(r.WithLeaves))
		if withLeaves {
			chosen = r.WithLeaves
		}
	}
	if chosen == nil {
		return
	}
	out.WriteString("\nArgo CD ignores an excluded kind in Git too. Put this in the data of argocd-cm, in place of the present value:\n\n")
	// The digit lets the first line be indented further than the others.
	if out.WriteString("  resource.exclusions: |"); strings.HasPrefix(chosen.Value, " ") {
		out.WriteString("2")
	}
	out.WriteString("\n")
	for line := range strings.Lines(chosen.Value) {
		out.WriteString("    " + line)
	}
}

func writeRow(table io.Writer, name string, cost Cost, atLeast bool, need string) {
	size := diagnose.Size(cost.Bytes)
	if atLeast {
		size = ">" + size
	}
	fmt.Fprintf(table, "%s\t%d\t%s\t%.1f\t%s\n", name, cost.Objects, size, cost.ChangesPerSecond, need)
}

func (k Kind) neededBy() string {
	if k.Applications > 0 {
		return diagnose.Counted(k.Applications, "Application")
	}
	return map[Use]string{Managed: "an Application", Tree: "trees", Leaf: "trees, as leaves", Kept: "(built in)", Unknown: "?", Unused: "nothing"}[k.Use]
}

func (r Report) saving(proposal *Proposal) string {
	s := proposal.Saving
	return fmt.Sprintf("%s, %s of each load (%d%%), %.1f changes a second and about %s of memory", diagnose.Counted(s.Objects, "object"),
		diagnose.Size(s.Bytes), 100*s.Bytes/max(r.Total.Bytes, 1), s.ChangesPerSecond, diagnose.Size(s.MemoryBytes))
}
