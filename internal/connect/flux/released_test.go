package flux

import (
	"encoding/json"
	"errors"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/connect"
)

// The binary of that commit printed this patch, for that CA.
func TestAPatchOfReleaseB5d0ff6IsCurrentAndCanBeUndone(t *testing.T) {
	text, err := os.ReadFile("testdata/b5d0ff6/breakwater.yaml")
	ca, caErr := os.ReadFile("testdata/b5d0ff6/ca.crt")
	asJSON, yamlErr := yaml.YAMLToJSON(text)
	var released appsv1.Deployment
	patched, patchErr := strategicpatch.StrategicMergePatch(connect.JSON(fluxDeployment()), asJSON, released)
	if err := errors.Join(err, caErr, yamlErr, patchErr, json.Unmarshal(patched, &released)); err != nil {
		t.Fatal(err)
	}
	fromGit := keptBy("kustomize-controller", released)
	if plan, err := connectFlux(string(ca))(fluxOf(fromGit)); err != nil || !plan.Empty() || len(fluxOf(fromGit).Connected()) != 1 {
		t.Errorf("it does not count as connected: %+v, %v", plan, err)
	}
	if bypassed := fluxOf(afterPlan(t, fromGit, disconnectFlux)); len(bypassed.Connected()) != 0 {
		t.Error("it cannot be bypassed")
	}
	if diff := cmp.Diff(fluxDeployment().Spec, afterPlan(t, released, disconnectFlux).Spec); diff != "" {
		t.Errorf("disconnect left:\n%s", diff)
	}
}
