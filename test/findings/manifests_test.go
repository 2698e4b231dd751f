package findings

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

func render(t *testing.T, chart string, args ...string) string {
	t.Helper()
	output, err := harness.Helm(t.Context(), nil, append([]string{"template", "demo", filepath.Join("testdata", chart), "--namespace=policy"}, args...)...)
	harness.Must(t, err)
	return write(t, t.TempDir(), "render.yaml", output.Stdout)
}

func (b *bed) testBeforeInstall(t *testing.T) {
	harness.Must(t, b.InstallCRDs(t.Context(), crdgen.Simple("audit.example.com", "Report")))
	const name = "shadowed-crd.v1.audit.example.com"
	rendered := render(t, "policy", "--set=exemptSelf=true")
	if result := examine(t, nil, "-f", rendered, "--offline"); len(result.Findings) > 0 {
		t.Errorf("the manifests are sound on their own, yet: %+v", result.Findings)
	}
	// Other tests keep this cluster full of faults, and none of them is the chart's.
	result := examine(t, b.admin, "-f", rendered, "--timeout=3m")
	finding, found := result.find(name)
	if !found || len(result.Findings) != 1 {
		t.Fatalf("want only %s, got %+v", name, result.Findings)
	}
	harness.Must(t, holds(finding.Objects[0].File, rendered+":"))
	b.paste(t, ".", finding)
	if result := examine(t, b.admin, "-f", rendered, "--timeout=3m"); len(result.Findings) > 0 {
		t.Errorf("after the remedy: %+v", result.Findings)
	}

	// The other way round: the APIService is live, and the CRD is planned.
	live := b.register(t, backend.Options{Group: "live.example.com"})
	crd := live.CRD()
	crd.APIVersion, crd.Kind = "apiextensions.k8s.io/v1", "CustomResourceDefinition"
	encoded, err := json.Marshal(crd)
	harness.Must(t, err)
	if _, found := examine(t, b.admin, "-f", write(t, t.TempDir(), "crd.json", string(encoded))).find("shadowed-crd." + live.APIServiceName()); !found {
		t.Error("a planned CRD under a live APIService was missed")
	}
}

func TestOffline(t *testing.T) {
	t.Parallel()
	output := doctor(t, nil, "--offline", "-f", render(t, "policy"))
	if err := holds(output.Stdout, "ERROR webhook-self-blocking", "render.yaml:", "operator: NotIn", "skipped: needs a cluster"); err != nil || output.ExitCode != 1 {
		t.Errorf("exit %d: %v", output.ExitCode, err)
	}
	if strings.Contains(output.Stdout+output.Stderr, "\x1b") {
		t.Error("a pipe got colour or progress")
	}
	output = doctor(t, nil, "--offline", "-o", "yaml", "-f", render(t, "policy", "--set=exemptSelf=true"))
	if err := holds(output.Stdout, "kind: DoctorReport", "findings: []"); err != nil || output.ExitCode != 0 {
		t.Errorf("exit %d: %v", output.ExitCode, err)
	}
}

func TestUnstableRender(t *testing.T) {
	t.Parallel()
	first, second := render(t, "unstable"), render(t, "unstable")
	result := examine(t, nil, "drift", first, second)
	if result.Count(diagnose.Error) != 2 {
		t.Fatalf("want the Secret and the Deployment, got %+v", result.Findings)
	}
	text := doctor(t, nil, "drift", first, second).Stdout
	harness.Must(t, holds(text, "/stringData/password differs", "/spec/template/metadata/annotations/example.com~1rollme", "RespectIgnoreDifferences=true"))

	// Argo CD removes each pointer from both sides before it compares them.
	var application struct {
		Spec struct {
			IgnoreDifferences []struct {
				Kind         string
				JSONPointers []string
			}
		}
	}
	harness.Must(t, yaml.Unmarshal([]byte(result.IgnoreDifferences), &application))
	ignoring := func(template string) string {
		object := read(t, render(t, "unstable", "--show-only=templates/"+template))
		encoded, err := yaml.YAMLToJSON([]byte(object))
		harness.Must(t, err)
		for _, ignored := range application.Spec.IgnoreDifferences {
			for _, pointer := range ignored.JSONPointers {
				patch, err := jsonpatch.DecodePatch(fmt.Appendf(nil, `[{"op":"remove","path":%q}]`, pointer))
				harness.Must(t, err)
				if without, err := patch.Apply(encoded); err == nil && strings.Contains(object, "kind: "+ignored.Kind) {
					encoded = without
				}
			}
		}
		return string(encoded)
	}
	for _, template := range []string{"secret.yaml", "deployment.yaml"} {
		if a, b := ignoring(template), ignoring(template); a != b {
			t.Errorf("ignoreDifferences leaves a difference:\n%s\n%s", a, b)
		}
	}
	for _, path := range []string{first, second} {
		_, rest, _ := strings.Cut(read(t, path), "password: ")
		if strings.Contains(text+fmt.Sprint(result), rest[:8]) {
			t.Error("the report holds a password")
		}
	}

	pinned := []string{"--set=password=fixed", "--set=rollme=fixed"}
	if result := examine(t, nil, "drift", render(t, "unstable", pinned...), render(t, "unstable", pinned...)); result.check("unstable-render").Status != diagnose.Passed {
		t.Errorf("with the values passed in: %+v", result.Findings)
	}
}
