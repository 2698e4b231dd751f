package flux

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

func fluxFrontWith(ca string) connect.Front {
	return connect.Front{Breakwater: argocd.Breakwater{ServerName: "breakwater.breakwater.svc", CA: []byte(ca)}}
}

func fluxDeployment(variables ...corev1.EnvVar) appsv1.Deployment {
	d := appsv1.Deployment{TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}, ObjectMeta: metav1.ObjectMeta{Name: "helm-controller"}}
	d.Spec.Template.Annotations = map[string]string{"prometheus.io/port": "8080"}
	d.Spec.Template.Spec = corev1.PodSpec{
		Volumes: []corev1.Volume{{Name: "temp"}},
		Containers: []corev1.Container{{Name: "sidecar"}, {
			Name: fluxContainer, Env: append(variables, corev1.EnvVar{Name: "RUNTIME_NAMESPACE"}), VolumeMounts: []corev1.VolumeMount{{Name: "temp", MountPath: "/tmp"}},
		}},
	}
	return d
}

func fluxOf(d appsv1.Deployment) *Flux {
	w := connect.Workload{Kind: connect.Deployment, ObjectMeta: d.ObjectMeta}
	w.Spec.Replicas, w.Spec.Template = 1, d.Spec.Template
	w.Status.Replicas, w.Status.UpdatedReplicas = d.Status.Replicas, d.Status.UpdatedReplicas
	return &Flux{controllers: []connect.Workload{w}}
}

func keptBy(manager string, d appsv1.Deployment) appsv1.Deployment {
	d.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: manager, FieldsV1: metav1.NewFieldsV1(`{"f:annotations":{"f:` + kubeconfigAnnotation + `":{}}}`)}}
	return d
}

// afterPlan applies a plan, and checks that a second one has nothing to do.
func afterPlan(t *testing.T, d appsv1.Deployment, makePlan func(*Flux) (*connect.Plan, error)) appsv1.Deployment {
	t.Helper()
	plan, err := makePlan(fluxOf(d))
	if err != nil || len(plan.Steps) != 1 {
		t.Fatalf("got %+v and %v, want one step", plan, err)
	}
	original, err := json.Marshal(d)
	if err != nil {
		t.Fatal(err)
	}
	patched, err := strategicpatch.StrategicMergePatch(original, plan.Steps[0].Manifest, d)
	if err != nil {
		t.Fatal(err)
	}
	var result appsv1.Deployment
	if err := json.Unmarshal(patched, &result); err != nil {
		t.Fatal(err)
	}
	if again, err := makePlan(fluxOf(result)); err != nil || !again.Empty() {
		t.Fatalf("a second run gives %+v and %v", again, err)
	}
	return result
}

func connectFlux(ca string) func(*Flux) (*connect.Plan, error) {
	return func(f *Flux) (*connect.Plan, error) { return f.PlanConnect(fluxFrontWith(ca), false) }
}

func disconnectFlux(f *Flux) (*connect.Plan, error) { return f.PlanDisconnect(false) }

func TestFluxConnectsTakesANewCAAndComesBackAsItWas(t *testing.T) {
	before := fluxDeployment()
	first := keptBy(connect.FieldManager, afterPlan(t, before, connectFlux("old")))
	second := afterPlan(t, first, connectFlux("new"))
	if len(fluxOf(before).Connected()) != 0 || len(fluxOf(second).Connected()) != 1 || cmp.Equal(first.Spec, second.Spec) {
		t.Errorf("with the new CA: %+v", second.Spec.Template)
	}
	if diff := cmp.Diff(before.Spec, afterPlan(t, second, disconnectFlux).Spec); diff != "" {
		t.Errorf("disconnect left:\n%s", diff)
	}
}

func TestFluxPatchFromGitIsBypassedAndNeverChanged(t *testing.T) {
	fromGit := keptBy("kustomize-controller", afterPlan(t, fluxDeployment(), connectFlux("old")))
	bypassed := afterPlan(t, fromGit, disconnectFlux)
	if flux := fluxOf(bypassed); len(flux.Connected()) != 0 || len(flux.Bypassed()) != 1 || !cmp.Equal(fromGit.Spec.Template.Spec, bypassed.Spec.Template.Spec) {
		t.Errorf("after disconnect: %+v", bypassed.Spec.Template)
	}
	if _, err := connectFlux("new")(fluxOf(bypassed)); err == nil || !strings.Contains(err.Error(), "commit the patch") {
		t.Errorf("lifting the bypass while Git has an old CA: %v", err)
	}
	if diff := cmp.Diff(fromGit, afterPlan(t, bypassed, connectFlux("old"))); diff != "" {
		t.Errorf("connect left:\n%s", diff)
	}
}

func TestFluxDisconnectRemovesEachLeftover(t *testing.T) {
	others := corev1.EnvVar{Name: kubeconfigVariable, Value: "/etc/hosted/kubeconfig"}
	withBypass := func(d appsv1.Deployment) appsv1.Deployment {
		d.Spec.Template.Annotations[bypassAnnotation] = bypassKubeconfig
		return d
	}
	withVolume := func(d appsv1.Deployment) appsv1.Deployment {
		d.Spec.Template.Spec.Volumes = append(d.Spec.Template.Spec.Volumes, corev1.Volume{Name: kubeconfigVolume})
		return d
	}
	for name, test := range map[string]struct{ from, want appsv1.Deployment }{
		"the bypass":                   {withBypass(fluxDeployment()), fluxDeployment()},
		"the variable":                 {fluxDeployment(corev1.EnvVar{Name: kubeconfigVariable, Value: kubeconfigFiles}), fluxDeployment()},
		"a variable that was typed in": {fluxDeployment(corev1.EnvVar{Name: kubeconfigVariable, Value: handMadeKubeconfig}), fluxDeployment()},
		"but not another's variable":   {withVolume(fluxDeployment(others)), fluxDeployment(others)},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(test.want, afterPlan(t, test.from, disconnectFlux)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestFluxIsNotConnectedToItsHarm(t *testing.T) {
	proxy, renamed := corev1.EnvVar{Name: "HTTPS_PROXY", Value: "http://proxy.test"}, fluxDeployment()
	renamed.Spec.Template.Spec.Containers[1].Name = "controller"
	for _, test := range []struct {
		deployment appsv1.Deployment
		want       string
	}{
		{fluxDeployment(), ""},
		{afterPlan(t, fluxDeployment(), connectFlux("ca")), ""},
		{fluxDeployment(proxy, corev1.EnvVar{Name: "no_proxy", Value: ".cluster.local,.svc"}), ""},
		{fluxDeployment(proxy, corev1.EnvVar{Name: "NO_PROXY", Value: ".cluster.local,10.0.0.0/8"}), "add breakwater.breakwater.svc to its NO_PROXY"},
		{fluxDeployment(corev1.EnvVar{Name: kubeconfigVariable, ValueFrom: &corev1.EnvVarSource{}}), "already sets KUBECONFIG"},
		{renamed, "no container named"},
	} {
		err := fluxOf(test.deployment).Connectable(fluxFrontWith("ca"))
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestFluxPlanWaitsForPodsThatAnEarlierRunLeft(t *testing.T) {
	d := fluxDeployment()
	for replicas, wantWait := range map[int32]bool{1: false, 2: true} {
		d.Status = appsv1.DeploymentStatus{Replicas: replicas, UpdatedReplicas: 1}
		plan, err := fluxOf(d).PlanDisconnect(true)
		if err != nil || slices.ContainsFunc(plan.Steps, func(s connect.Step) bool { return s.Follows }) != wantWait {
			t.Errorf("with %d pods: %+v, %v", replicas, plan, err)
		}
	}
}

func TestFluxPatchForGitNeverNamesTheBypassAndKeepsItsCommentOneLine(t *testing.T) {
	var printed strings.Builder
	if err := WritePatch(&printed, fluxFrontWith("ca"), "way\nkind: Secret"); err != nil {
		t.Fatal(err)
	}
	var patch appsv1.Deployment
	if err := yaml.UnmarshalStrict([]byte(printed.String()), &patch); err != nil {
		t.Fatal(err)
	}
	if annotations := patch.Spec.Template.Annotations; len(annotations) != 1 || annotations[kubeconfigAnnotation] == "" {
		t.Errorf("its annotations are %v", annotations)
	}
}
