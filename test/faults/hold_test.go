package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"breakwater.dev/breakwater/internal/hold"
	"breakwater.dev/breakwater/internal/lists"
	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

var applications = schema.GroupVersionResource{Group: "argoproj.io", Version: "v1alpha1", Resource: "applications"}

const (
	here        = `"destination":{"server":"https://kubernetes.default.svc"}`
	aReport     = `{"group":"held.example.com","kind":"Report","name":"r"}`
	aMap        = `{"kind":"ConfigMap","name":"m"}`
	withReport  = `"sync":{"status":"Synced"},"resources":[` + aMap + `,` + aReport + `]`
	saysItWaits = `"conditions":[{"type":"ComparisonError","message":"failed: ` + lists.WaitMarker + ` the kind"}]`
)

// heldBed has Applications and no controller, so that the test can make each of a controller's requests itself.
type heldBed struct {
	*bed
	reports              *backend.Backend
	person, asController dynamic.ResourceInterface
}

func TestApplicationsWaitForAWithheldKind(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	b := &heldBed{bed: newBed(t)}
	crd := crdgen.Simple(applications.Group, "Application", applications.Version)
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}
	harness.Must(t, b.cluster.InstallCRDs(ctx, crd))
	controller, err := b.cluster.NewUser(ctx, "argocd-application-controller", harness.Rule("*", "*", "*"))
	harness.Must(t, err)
	b.person = b.cluster.Dynamic.Resource(applications).Namespace("default")
	b.asController = dynamic.NewForConfigOrDie(quiet(b.cluster.Config(controller))).Resource(applications).Namespace("default")
	b.reports = b.newPagedBackend(t, "held.example.com")
	b.reports.SetListFault(backend.ListsFail)
	b.awaitArgoFailure(t, "failed to load initial state of resource")

	t.Run("without the hold nothing is withheld", func(t *testing.T) { b.expectNotWithheld(t, "ValidatingAdmissionPolicyBinding") })
	rendered, err := harness.RenderChart(ctx, "--show-only=templates/hold.yaml")
	harness.Must(t, err)
	b.apply(t, rendered)
	t.Run("nor from a deletion that is under way", func(t *testing.T) {
		b.create(t, "leaving", here, withReport)
		harness.Must(t, b.person.Delete(ctx, "leaving", metav1.DeleteOptions{}))
		b.expectNotWithheld(t, "default/leaving is being deleted")
		harness.Must(t, patch(ctx, b.person, "leaving", `{"metadata":{"finalizers":null}}`, false))
	})

	b.create(t, "probe", here, withReport)
	expectWithheld(t, b.syncThrough(t, 2), "held.example.com/v1/Report")
	harness.Eventually(t, "the policy to take effect", func() error {
		if !isHeld(b.delete(ctx, "probe")) {
			return errors.New("the delete passes")
		}
		return nil
	})
	t.Run("what the policy refuses", b.testPolicy)
	t.Run("a replica that starts now", func(t *testing.T) {
		other := withFront(t, b.cluster, harness.BreakwaterOptions{})
		expectWithheld(t, other.syncThrough(t, 1), "held.example.com/v1/Report")
		reply, err := harness.Get(ctx, asArgo(other.through), "/apis/held.example.com/v1/namespaces/default/reports/r")
		if harness.Must(t, errors.Join(err, reply.Expect(http.StatusServiceUnavailable))); !strings.Contains(string(reply.Body), lists.WaitMarker+" the kind Report.held.example.com") {
			t.Errorf("got %s", reply.Body)
		}
	})
	t.Run("going back lets go, with Breakwater down", func(t *testing.T) {
		b.front.Kill()
		harness.Must(t, hold.Release(ctx, b.cluster.Client, "https://another.example.com"))
		if err := b.delete(ctx, "probe"); !isHeld(err) {
			t.Errorf("after another cluster was let go: %v", err)
		}
		harness.Must(t, hold.Release(ctx, b.cluster.Client, "https://kubernetes.default.svc"))
		harness.Eventually(t, "the delete to pass", func() error { return b.delete(ctx, "probe") })
	})
	t.Run("the condition holds a delete with no record", func(t *testing.T) {
		harness.Must(t, b.cluster.Client.CoreV1().ConfigMaps("breakwater").Delete(ctx, hold.DefaultName, metav1.DeleteOptions{}))
		b.create(t, "waiting", here, saysItWaits)
		harness.Must(t, b.cluster.Client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Delete(ctx, hold.DefaultName, metav1.DeleteOptions{}))
		for range 20 {
			if err := b.delete(ctx, "waiting"); !isHeld(err) {
				t.Fatalf("got %v", err)
			}
		}
	})
}

func (b *heldBed) testPolicy(t *testing.T) {
	const (
		deletion   = "delete"
		operation  = `{"operation":{"sync":{}}}`
		dropsKind  = `{"status":{"sync":{"status":"Synced"},"resources":[` + aMap + `]}}`
		fails      = `{"status":{"sync":{"status":"Unknown"},"resources":[` + aReport + `]}}`
		emptied    = `"sync":{"status":"Unknown"},"operationState":{"syncResult":{"resources":[%s]}}`
		exclusions = `{"status":{"resources":[],"conditions":[{"type":"ExcludedResourceWarning","message":"Resource held.example.com/Report r is excluded"}]}}`
	)
	for i, c := range []struct {
		name, destination, status, request string
		held                               bool
	}{
		{"a delete", here, withReport, deletion, true},
		{"by the cluster's name", `"destination":{"name":"in-cluster"}`, withReport, deletion, true},
		{"by a name that only the condition reveals", `"destination":{"name":"hub"}`, withReport + "," + saysItWaits, dropsKind, true},
		{"without the kind", here, `"resources":[` + aMap + `]`, deletion, false},
		{"with no status", here, "", deletion, false},
		{"in another cluster", `"destination":{"server":"https://another.example.com"}`, withReport, deletion, false},
		{"after a failed load has emptied the status", here, fmt.Sprintf(emptied, aMap), deletion, true},
		{"a sync", here, withReport, operation, true},
		{"a sync without the kind", here, `"resources":[` + aMap + `]`, operation, false},
		{"a status without the last such object", here, withReport, dropsKind, true},
		{"the same, known from the last sync", here, fmt.Sprintf(emptied, aReport), dropsKind, true},
		{"a status with the error", here, withReport, fails, false},
		{"a status from the load that failed", here, withReport, `{"status":{"sync":{"status":"Unknown"},"resources":null}}`, false},
		{"the same, once the cause is shown", here, withReport + "," + saysItWaits, `{"status":{"sync":{"status":"Unknown"},"resources":null}}`, true},
		{"a status without the cause", here, withReport + "," + saysItWaits, `{"status":{"conditions":null}}`, true},
		{"a kind that Argo CD now excludes", here, withReport, exclusions, false},
		{"an edit", here, withReport, `{"spec":{"project":"other"}}`, false},
		{"a finalizer taken off before the delete", here, withReport, `{"metadata":{"finalizers":null}}`, false},
	} {
		name := fmt.Sprint("app-", i)
		b.create(t, name, c.destination, c.status)
		err := b.delete(t.Context(), name)
		if c.request != deletion {
			err = patch(t.Context(), b.asController, name, c.request, true)
		}
		if isHeld(err) != c.held || err != nil && !c.held {
			t.Errorf("%s: got %v", c.name, err)
		}
	}

	// This deletion begins before the Application is known to have the kind.
	ctx, release := t.Context(), `{"metadata":{"finalizers":null}}`
	b.create(t, "late", here, "")
	harness.Must(t, b.person.Delete(ctx, "late", metav1.DeleteOptions{}))
	harness.Must(t, patch(ctx, b.asController, "late", `{"status":{`+saysItWaits+`}}`, false))
	if err := patch(ctx, b.asController, "late", release, false); !isHeld(err) {
		t.Errorf("the controller takes the finalizer off: %v", err)
	}
	harness.Must(t, patch(ctx, b.person, "late", release, false))
}

func (b *bed) expectNotWithheld(t *testing.T, reason string) {
	if _, err := harness.ArgoSyncCluster(t.Context(), b.through, 2); err == nil {
		t.Error("the engine has the cluster")
	}
	harness.Eventually(t, "the log to give the reason", func() error {
		if !strings.Contains(b.front.Log(), reason) {
			return errors.New("it does not")
		}
		return nil
	})
}

func (b *heldBed) apply(t *testing.T, manifests string) {
	objects, err := harness.ParseObjects(manifests)
	harness.Must(t, err)
	for _, object := range objects {
		plural := strings.Replace(strings.ToLower(object.GetKind())+"s", "policys", "policies", 1)
		_, err := b.cluster.Dynamic.Resource(object.GroupVersionKind().GroupVersion().WithResource(plural)).Namespace(object.GetNamespace()).
			Apply(t.Context(), object.GetName(), object, metav1.ApplyOptions{FieldManager: "test", Force: true})
		harness.Must(t, err)
	}
}

func (b *heldBed) create(t *testing.T, name, destination, status string) {
	b.apply(t, fmt.Sprintf(`{"apiVersion":"argoproj.io/v1alpha1","kind":"Application","spec":{%s},"status":{%s},
"metadata":{"name":%q,"namespace":"default","finalizers":["resources-finalizer.argocd.argoproj.io/background"]}}`, destination, status, name))
}

// delete is a dry run.
func (b *heldBed) delete(ctx context.Context, name string) error {
	return b.person.Delete(ctx, name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
}

func patch(ctx context.Context, client dynamic.ResourceInterface, name, change string, dryRun bool) error {
	var options metav1.PatchOptions
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	_, err := client.Patch(ctx, name, types.MergePatchType, []byte(change), options)
	return err
}

func isHeld(err error) bool { return err != nil && strings.Contains(err.Error(), "breakwater doctor") }
