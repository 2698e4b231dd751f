package main

import (
	"slices"
	"strings"
	"testing"
)

func TestScenariosRunInTheirFixedOrder(t *testing.T) {
	opts, err := parseOptions([]string{"-scenarios", "watches, cold", "a", "b"})
	if err != nil {
		t.Fatal(err)
	}
	if len(opts.scenarios) != 2 || opts.scenarios[0].name != "cold" || !slices.Equal(opts.folders, []string{"a", "b"}) {
		t.Errorf("got scenarios %v and folders %v", opts.scenarios, opts.folders)
	}
}

func TestBadOptionsAreRefusedBeforeAnythingStarts(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for args, want := range map[string]string{
		"-scenarios hot":      "choose from cold, size",
		"-scenarios flood":    "get kube-burner",
		"-kube-burner absent": "get kube-burner",
		"-sizes 500,200":      "rising",
		"-generate 0":         "positive",
	} {
		if _, err := parseOptions(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", args, err, want)
		}
	}
}
