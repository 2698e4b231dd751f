package backend_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

func TestBehindARealAPIServer(t *testing.T) {
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	for name, test := range map[string]func(*testing.T, *harness.Cluster){
		"list faults": testListFaults, "objects": testObjects, "schema faults": testSchemaFaults, "admission": testAdmission, "conversion": testConversion,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, cluster)
		})
	}
}

func newObject(gvk schema.GroupVersionKind) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(gvk)
	object.SetName("first")
	return object
}

func wantError(err error, text string) error {
	if err == nil || !strings.Contains(err.Error(), text) {
		return fmt.Errorf("want an error with %q, got: %w", text, err)
	}
	return nil
}

func testObjects(t *testing.T, cluster *harness.Cluster) {
	ctx := t.Context()
	b := backend.New(t, cluster, backend.Options{Group: "objects.example.com"})
	harness.Must(t, b.Register(ctx))
	reports := cluster.Dynamic.Resource(b.GVR).Namespace("default")
	list := func() error {
		_, err := reports.List(ctx, metav1.ListOptions{})
		return err
	}
	harness.Eventually(t, "the API", list)

	watcher, err := reports.Watch(ctx, metav1.ListOptions{})
	harness.Must(t, err)
	defer watcher.Stop()
	_, err = reports.Apply(ctx, "first", newObject(b.GVK), metav1.ApplyOptions{FieldManager: "test"})
	harness.Must(t, err)
	_, err = reports.Patch(ctx, "first", types.MergePatchType, []byte(`{"spec":{"message":"hi"}}`), metav1.PatchOptions{})
	harness.Must(t, err)
	harness.Must(t, reports.Delete(ctx, "first", metav1.DeleteOptions{}))
	for _, want := range []watch.EventType{watch.Added, watch.Modified, watch.Deleted} {
		if event := <-watcher.ResultChan(); event.Type != want {
			t.Fatalf("got event %v, want %s", event, want)
		}
	}

	b.SetListFault(backend.ListsFail)
	harness.Must(t, wantError(list(), "database is down"))
	b.SetListFault(backend.ListsHang)
	short, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	_, err = reports.List(short, metav1.ListOptions{})
	harness.Must(t, wantError(err, "deadline exceeded"))
	b.SetListFault(backend.ListsWork)

	b.Stop()
	harness.Must(t, b.WaitAvailable(ctx, false))
	harness.Must(t, b.Start())
	harness.Must(t, b.WaitAvailable(ctx, true))
	harness.Eventually(t, "the API to return", list)
}

func testListFaults(t *testing.T, cluster *harness.Cluster) {
	ctx := t.Context()
	b := backend.New(t, cluster, backend.Options{Group: "lists.example.com"})
	harness.Must(t, b.Register(ctx))
	b.Fill(5)
	// list returns how many objects came before the list ended.
	list := func(limit int64) (count int, err error) {
		for options := (metav1.ListOptions{Limit: limit}); ; {
			page, err := cluster.Dynamic.Resource(b.GVR).List(ctx, options)
			if err != nil {
				return count, err
			}
			count += len(page.Items)
			if options.Continue = page.GetContinue(); options.Continue == "" {
				return count, nil
			}
		}
	}
	harness.Eventually(t, "the API", func() error { _, err := list(0); return err })

	for _, c := range []struct {
		fault backend.ListFault
		limit int64
		want  int
	}{
		{backend.ListsWork, 2, 5},
		{backend.ListFault{Status: http.StatusGone, Page: 3}, 2, 4},
		{backend.ListFault{Status: http.StatusGatewayTimeout, MinLimit: 2}, 1, 5},
		{backend.ListFault{Status: http.StatusGatewayTimeout, MinLimit: 2}, 2, 0},
		{backend.ListFault{Body: backend.CutBody, Page: 2}, 2, 2},
		{backend.ListFault{Body: backend.ShortBody}, 2, 0},
		{backend.ListFault{Body: backend.HTMLBody}, 2, 0},
		{backend.ListFault{Body: backend.HangUp}, 2, 0},
	} {
		b.SetListFault(c.fault)
		if got, err := list(c.limit); got != c.want || (err == nil) != (c.want == 5) {
			t.Errorf("%+v with limit %d: got %d objects and %v, want %d", c.fault, c.limit, got, err, c.want)
		}
	}

	b.SetListFault(backend.ListsUnversioned)
	page, err := cluster.Dynamic.Resource(b.GVR).List(ctx, metav1.ListOptions{})
	if err != nil || page.GetResourceVersion() != "" {
		t.Errorf("got %v and %v, want a list with no resourceVersion", page, err)
	}

	b.SetDiscoveryFault(backend.DiscoveryFault{Status: http.StatusInternalServerError, Times: 1})
	harness.Must(t, b.WaitAvailable(ctx, true))
	for _, want := range []int{http.StatusInternalServerError, http.StatusOK} {
		reply, err := harness.Get(ctx, cluster.Config(cluster.Admin), "/apis/lists.example.com/v1")
		harness.Must(t, err)
		harness.Must(t, reply.Expect(want))
	}
}

func testSchemaFaults(t *testing.T, cluster *harness.Cluster) {
	ctx := t.Context()
	b := backend.New(t, cluster, backend.Options{Group: "faults.example.com"})
	harness.Must(t, b.Register(ctx))
	for fault, mark := range map[backend.SchemaFault]string{
		backend.Healthy:           `"` + b.DefinitionName() + `"`,
		backend.SlashNames:        "faults.example.com~1pkg~1apis~1v1.Report",
		backend.OneOf:             `"extra":{"oneOf"`,
		backend.DanglingReference: "v1.ReportMissing",
		backend.ArrayWithoutItems: `"extra":{"type":"array"}`,
		backend.KindTwice:         `"com.example.faults.v1.ReportTwin":`,
		backend.RedefinedBuiltIn:  `"redefined"`,
	} {
		harness.Must(t, b.SetSchemaFault(ctx, fault))
		for _, path := range []string{"/openapi/v2", "/openapi/v3/apis/faults.example.com/v1"} {
			harness.Eventually(t, fmt.Sprintf("%s to show %q", path, fault), func() error {
				reply, err := harness.Get(ctx, cluster.Config(cluster.Admin), path)
				if err == nil && !strings.Contains(string(reply.Body), mark) {
					return fmt.Errorf("status %d, without %s", reply.Status, mark)
				}
				return err
			})
		}
	}
}

func testAdmission(t *testing.T, cluster *harness.Cluster) {
	ctx := t.Context()
	webhook := backend.NewWebhook(t, backend.Admission(func(request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		if request.Name == "hang-up" {
			return nil
		}
		return &admissionv1.AdmissionResponse{Result: &metav1.Status{Message: "not today"}}
	}))
	configuration := webhook.Validating("secrets", "secrets")
	var err error
	configuration.Webhooks[0].ClientConfig, err = webhook.Expose(ctx, cluster, "hooks", "admission", corev1.ServiceTypeExternalName)
	harness.Must(t, err)
	_, err = cluster.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, configuration, metav1.CreateOptions{})
	harness.Must(t, err)
	create := func(name string) error {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}
		_, err := cluster.Client.CoreV1().Secrets("default").Create(ctx, secret, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	harness.Eventually(t, "the denial", func() error { return wantError(create("denied"), "not today") })
	harness.Must(t, wantError(create("hang-up"), "EOF"))
	webhook.Stop()
	harness.Must(t, wantError(create("denied"), "failed calling webhook"))
}

func testConversion(t *testing.T, cluster *harness.Cluster) {
	ctx := t.Context()
	webhook := backend.NewWebhook(t, backend.Conversion())
	crd := crdgen.Simple("conversion.example.com", "Widget", "v1beta1", "v1")
	crd.Spec.Conversion = backend.ConvertWith(webhook.ClientConfig())
	harness.Must(t, cluster.InstallCRDs(ctx, crd))
	stored := schema.GroupVersion{Group: crd.Spec.Group, Version: "v1beta1"}
	_, err := cluster.Dynamic.Resource(stored.WithResource("widgets")).Namespace("default").Create(ctx, newObject(stored.WithKind("Widget")), metav1.CreateOptions{})
	harness.Must(t, err)

	for _, want := range []int{http.StatusOK, http.StatusInternalServerError} {
		reply, err := harness.Get(ctx, cluster.Config(cluster.Admin), "/apis/conversion.example.com/v1/namespaces/default/widgets/first")
		harness.Must(t, err)
		harness.Must(t, reply.Expect(want))
		webhook.Stop()
	}
}
