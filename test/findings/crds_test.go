package findings

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// testStuckCRD deletes a CRD whose object has a finalizer. That becomes a fault after a minute.
func (b *bed) testStuckCRD(t *testing.T) {
	ctx := t.Context()
	crd := crdgen.Simple("stuck.example.com", "Database")
	name := "stuck-crd." + crd.Name
	harness.Must(t, b.InstallCRDs(ctx, crd))
	b.create(t, crd, "orders")
	b.kubectlShows(t, `patch databases.stuck.example.com/orders --type=merge -p {"metadata":{"finalizers":["example.com/drop-database"]}}`, "patched")
	crds := b.Extensions.ApiextensionsV1().CustomResourceDefinitions()
	harness.Must(t, crds.Delete(ctx, crd.Name, metav1.DeleteOptions{}))
	deleted := time.Now()
	// The near miss is the same deletion, while it is young.
	if finding, found := b.examine(t).find(name); found && time.Since(deleted) < 55*time.Second {
		t.Errorf("within a minute: %+v", finding)
	}
	failsWith(t, "terminating", func() error {
		reply, err := harness.Do(ctx, b.admin, "POST", "/apis/stuck.example.com/v1/namespaces/default/databases",
			[]byte(`{"apiVersion":"stuck.example.com/v1","kind":"Database","metadata":{"name":"new"}}`), "Content-Type", "application/json")
		return fmt.Errorf("%s (%w)", reply.Body, err)
	})
	b.paste(t, ".", b.finds(t, name, diagnose.Error, "customresourcecleanup", "Database default/orders waits for: example.com/drop-database"))
	failsWith(t, "not found", func() error { return created(crds.Get(ctx, crd.Name, metav1.GetOptions{})) })
	b.quiet(t, name)
}

func (b *bed) testCRDChurn(t *testing.T) {
	touched, calm := crdgen.Simple("churn.example.com", "Touched"), crdgen.Simple("churn.example.com", "Calm")
	harness.Must(t, b.InstallCRDs(t.Context(), touched, calm))
	ctx, stop := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	defer writing.Wait()
	defer stop()
	// Both are written as often, and only one is changed by it.
	writing.Go(func() {
		for turn := 0; ctx.Err() == nil; turn++ {
			for name, value := range map[string]int{touched.Name: turn, calm.Name: 0} {
				patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"example.com/seen":"%d"}}}`, value)
				_, err := b.Extensions.ApiextensionsV1().CustomResourceDefinitions().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "restless-operator"})
				if err != nil && ctx.Err() == nil {
					t.Error(err)
				}
			}
			time.Sleep(2 * time.Second)
		}
	})
	name := "crd-churn." + touched.Name
	finding := b.doctorFinds(t, name, diagnose.Warning, "Field managers: restless-operator")
	b.serverFinds(t, name, "restless-operator")
	if served, err := b.served(ctx); err != nil || served["crd-churn."+calm.Name].Name != "" {
		t.Errorf("writes that change nothing are no churn: %v, %v", served, err)
	}
	b.paste(t, ".", finding)
	stop()
	b.quiet(t, name, "crd-churn."+calm.Name)
}
