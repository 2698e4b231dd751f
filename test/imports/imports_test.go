// Package imports holds the direction of the project's imports.
package imports

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "breakwater.dev/breakwater/"

// A part is a folder with all that is below it.
type part struct {
	name string
	// uses lists the other parts that it may import. Each must come earlier in parts, so that there
	// is no cycle between parts either.
	uses []string
	// shuns lists outside packages, with those below them, that it must not import.
	shuns []string
}

func parts() []part {
	clients := []string{"k8s.io/client-go"}
	credentials := []string{"k8s.io/client-go/kubernetes", "k8s.io/client-go/dynamic", "k8s.io/client-go/tools/clientcmd"}
	return []part{
		{name: "internal/protostream"},
		{name: "cache", shuns: []string{"k8s.io", "sigs.k8s.io"}},
		{name: "openapi", uses: []string{"cache", "internal/protostream"}, shuns: clients},
		{name: "apiserver"},
		{name: "manifests"},

		{name: "internal/printable", shuns: []string{"k8s.io", "sigs.k8s.io"}},
		{name: "internal/delay", shuns: clients},
		{name: "internal/endpoints", shuns: clients},
		{name: "internal/caller", shuns: clients},
		{name: "internal/budget", shuns: []string{"k8s.io", "sigs.k8s.io"}},
		{name: "internal/replay", uses: []string{"internal/budget"}, shuns: clients},
		{name: "internal/status", uses: []string{"internal/printable"}, shuns: clients},
		{name: "internal/source", shuns: clients},
		{name: "internal/reply", uses: []string{"cache", "internal/source"}, shuns: clients},
		{name: "internal/build", uses: []string{"cache", "openapi", "internal/source"}, shuns: clients},
		{name: "internal/fleetstatus", shuns: clients},
		{name: "internal/certs", uses: []string{"cache", "internal/endpoints"}},
		{name: "internal/argocd", uses: []string{"internal/certs"}},
		{name: "internal/kubeconfig"},
		{name: "internal/discovery", uses: []string{"cache", "internal/source"}, shuns: clients},
		{name: "internal/lists", uses: []string{"internal/caller", "internal/discovery", "internal/printable", "internal/source", "internal/status"}, shuns: clients},
		{name: "internal/hold", uses: []string{"manifests", "internal/argocd", "internal/lists"}},

		// What handles callers' requests has no client, and so no credentials of its own.
		{name: "internal/access", uses: []string{"internal/caller", "internal/reply"}, shuns: clients},
		{name: "internal/front", uses: []string{"cache", "internal/budget", "internal/fleetstatus", "internal/replay", "internal/caller", "internal/status", "internal/reply", "internal/access", "internal/source"}, shuns: credentials},

		// A change moves from the cluster, through the core, into the documents.
		{name: "internal/cluster", uses: []string{"cache", "internal/protostream", "openapi", "internal/source"}},
		{name: "internal/core", shuns: credentials, uses: []string{
			"cache", "openapi", "internal/build", "internal/caller", "internal/cluster", "internal/discovery", "internal/reply", "internal/source",
		}},

		// The rules are pure. Only the survey and the monitor read a cluster for them.
		{name: "internal/diagnose", uses: []string{"internal/argocd"}, shuns: clients},
		{name: "internal/hotloop", uses: []string{"internal/diagnose"}},
		{name: "internal/diagnose/survey", uses: []string{"openapi", "internal/argocd", "internal/caller", "internal/diagnose", "internal/hotloop", "internal/lists", "internal/protostream"}},
		{name: "internal/diagnose/examine", uses: []string{"internal/argocd", "internal/diagnose", "internal/kubeconfig"}},
		{name: "internal/diagnose/monitor", uses: []string{"cache", "apiserver/v1alpha1", "internal/argocd", "internal/caller", "internal/diagnose", "internal/source"}},
		{name: "internal/guard", uses: []string{"internal/budget", "internal/replay", "internal/printable", "internal/caller", "internal/status", "internal/diagnose", "internal/hotloop", "internal/reply"}, shuns: clients},

		// An upstream wires the parts above, for one cluster.
		{name: "internal/upstream", uses: []string{"cache", "internal"}},
		{name: "internal/exec", uses: []string{"cache", "internal"}},
		// The fleet holds clusters' credentials, and sees what is served with them only through an upstream.
		{name: "internal/fleet", uses: []string{"internal/caller", "internal/certs", "internal/argocd", "internal/diagnose", "internal/fleetstatus", "internal/front", "internal/hold", "internal/upstream", "internal/printable", "internal/status"}},

		{name: "internal/connect", uses: []string{"internal/argocd", "internal/diagnose", "internal/fleetstatus", "internal/hold"}},
		{name: "internal/app", uses: []string{"cache", "openapi", "apiserver", "internal"}},
		{name: "cmd", uses: []string{"internal/app", "internal/certs", "internal/argocd", "internal/connect", "internal/diagnose", "internal/fleetstatus", "internal/hotloop", "internal/kubeconfig", "internal/printable", "internal/exec"}},
	}
}

func within(name string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return name == folder || strings.HasPrefix(name, folder+"/") })
}

// partOf returns the place in parts of the innermost part that holds dir, or -1.
func partOf(dir string) int {
	for ; dir != "."; dir = path.Dir(dir) {
		if i := slices.IndexFunc(parts(), func(p part) bool { return p.name == dir }); i >= 0 {
			return i
		}
	}
	return -1
}

func allowed(dir, imported string) bool {
	from := partOf(dir)
	if from < 0 {
		return false
	}
	target, ours := strings.CutPrefix(imported, module)
	if !ours {
		return !within(imported, parts()[from].shuns...)
	}
	to := partOf(target)
	// Every part that comes after these may use them.
	basic := within(target, "internal/printable", "internal/delay", "internal/endpoints")
	return to == from || to >= 0 && to < from && (basic || within(target, parts()[from].uses...))
}

func TestProductImportsOneWay(t *testing.T) {
	const root = "../.."
	checked := 0
	err := filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(filepath.ToSlash(file), root+"/")
		if entry.IsDir() && file != root && (within(name, "test", "hack", "bin", "dist") || name[0] == '.') {
			return filepath.SkipDir
		}
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		checked++
		if partOf(path.Dir(name)) < 0 {
			t.Errorf("%s is in no part: give its folder a place in parts()", name)
			return nil
		}
		for _, spec := range parsed.Imports {
			if imported, _ := strconv.Unquote(spec.Path.Value); !allowed(path.Dir(name), imported) {
				t.Errorf("%s must not import %s", name, imported)
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d files: %v", checked, err)
	}
}

func TestWrongWayImportsAreRefused(t *testing.T) {
	for _, wrong := range [][2]string{
		{"cache", "k8s.io/apimachinery/pkg/runtime"},
		{"openapi", module + "internal/source"},
		{"internal/front", module + "internal/cluster"},
		{"internal/front", "k8s.io/client-go/tools/clientcmd"},
		{"internal/diagnose", module + "internal/diagnose/survey"},
		{"internal/hotloop", module + "internal/diagnose/survey"},
		{"internal/guard", module + "internal/app"},
		{"internal/app", module + "test/harness"},
	} {
		if allowed(wrong[0], wrong[1]) {
			t.Errorf("%s may import %s", wrong[0], wrong[1])
		}
	}
}
