package manifests_test

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/test/harness"
)

func TestMemoryFollowsTheModeUnlessItIsSet(t *testing.T) {
	const fleet = "--set=fleet.argocdNamespace=argocd"
	for flags, want := range map[string]string{
		"":                                       "256Mi 1Gi",
		fleet:                                    "1Gi 3Gi",
		fleet + ",resources.limits.memory=5Gi":   "1Gi 5Gi",
		fleet + ",resources.limits.memory=512Mi": "256Mi 512Mi",
		fleet + ",resources.requests.memory=2Gi": "2Gi 3Gi",
		"--set=resources.limits=null":            "256Mi 0",
		"--set=resources=null":                   "0 0",
	} {
		var deployment appsv1.Deployment
		harness.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(byKind(t, render(t, strings.Fields(flags)...))["Deployment"].Object, &deployment))
		resources := deployment.Spec.Template.Spec.Containers[0].Resources
		if got := resources.Requests.Memory().String() + " " + resources.Limits.Memory().String(); got != want {
			t.Errorf("with %q, the request and the limit are %s, want %s", flags, got, want)
		}
		if flags == fleet && resources.Limits.Memory().Value() < int64(fleetstatus.MemoryLimitFor(500, 500*100))<<30 {
			t.Error("the default does not carry 500 clusters of 100 kinds")
		}
	}
}
