package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "rewrite docs/flags.md")

const flagsPreamble = `# Commands and flags

<!-- Made from the commands by "make update-generated". Do not edit. -->

Every command also takes ` + "`--help`, and `-v=N` for more logs. `breakwater completion bash|zsh|fish|powershell`" + ` prints a
completion script, and its ` + "`--help`" + ` says where to put it.
`

func TestFlagsPageIsCurrent(t *testing.T) {
	const path = "../../docs/flags.md"
	var page strings.Builder
	page.WriteString(flagsPreamble)
	describeCommands(&page, newRootCommand())
	if *update {
		if err := os.WriteFile(path, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(page.String(), string(got)); diff != "" {
		t.Errorf("docs/flags.md is out of date; run \"make update-generated\":\n%s", diff)
	}
}

func describeCommands(page *strings.Builder, parent *cobra.Command) {
	for _, command := range parent.Commands() {
		if command.HasAvailableLocalFlags() || !command.HasSubCommands() {
			describeCommand(page, command)
		}
		describeCommands(page, command)
	}
}

func describeCommand(page *strings.Builder, command *cobra.Command) {
	fmt.Fprintf(page, "\n## %s\n\n%s.\n\n```\n%s\n```\n", command.CommandPath(), command.Short, command.UseLine())
	if command.Long != "" {
		fmt.Fprintf(page, "\n%s\n", command.Long)
	}
	if !command.HasAvailableLocalFlags() {
		return
	}
	page.WriteString("\n| Flag | Default | Meaning |\n|---|---|---|\n")
	cell := strings.NewReplacer("|", `\|`, "\n", " ").Replace
	command.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		name, value := "--"+f.Name, "`"+f.DefValue+"`"
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + "`, `" + name
		}
		if choices := f.Value.Type(); strings.Contains(choices, "|") {
			name += "=" + choices
		}
		if slices.Contains([]string{"", "[]"}, f.DefValue) {
			value = ""
		}
		fmt.Fprintf(page, "| `%s` | %s | %s |\n", cell(name), value, cell(f.Usage))
	})
}
