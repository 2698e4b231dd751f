package manifests_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/version"

	"breakwater.dev/breakwater/test/harness"
)

const chartFile = "chart/Chart.yaml"

// firstValue returns the rest of the first line of a file that begins with prefix.
func firstValue(t *testing.T, path, prefix string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	harness.Must(t, err)
	for line := range strings.Lines(string(text)) {
		if value, found := strings.CutPrefix(line, prefix); found {
			return strings.TrimSpace(value)
		}
	}
	t.Fatalf("no line of %s begins with %q", path, prefix)
	return ""
}

// checkAppVersion comes before the plain YAML is made, since that holds the image's tag.
func checkAppVersion(t *testing.T) {
	want := "v" + firstValue(t, chartFile, "version:")
	if *update {
		text, err := os.ReadFile(chartFile)
		harness.Must(t, err)
		harness.Must(t, os.WriteFile(chartFile, regexp.MustCompile(`(?m)^appVersion: .*`).ReplaceAllLiteral(text, []byte("appVersion: "+want)), 0o644))
	}
	if got := firstValue(t, chartFile, "appVersion:"); got != want {
		t.Errorf("appVersion is %s, want %s; run \"make update-generated\"", got, want)
	}
}

// With the released tag, an upgrade would replace no pod, or give new flags to the image that nodes have cached.
func TestTheVersionIsAfterTheReleasedOne(t *testing.T) {
	current := firstValue(t, chartFile, "version:")
	released := firstValue(t, "../hack/released.mk", "RELEASED_VERSION :=")
	if !version.MustParseSemantic(current).GreaterThan(version.MustParseSemantic(released)) {
		t.Errorf("%s has the version %s, and %s is released", chartFile, current, released)
	}
	if image := `image: "breakwater:v` + current + `"`; !strings.Contains(render(t), image) {
		t.Errorf("the chart does not have %s", image)
	}
	if heading := firstValue(t, "../CHANGELOG.md", "## "); heading != strings.Split(current, "-")[0] {
		t.Errorf("CHANGELOG.md begins with %s, want %s", heading, current)
	}
	// This catches a release after which hack/released.mk was forgotten. A source archive has no tags.
	if _, err := os.Stat("../.git"); err == nil {
		tags, err := harness.Run(harness.Command(t.Context(), "git", "tag", "--list", "v"+current, "--no-contains=HEAD"))
		harness.Must(t, err)
		if tags.Stdout != "" {
			t.Errorf("v%s is released: put it in hack/released.mk, and raise the version in %s", current, chartFile)
		}
	}
}
