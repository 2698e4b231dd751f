package findings

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

func TestAFightOverACustomObject(t *testing.T) {
	b := sharedFleet.Join(t).remote
	crd := crdgen.Simple("fought.example.com", "Widget")
	harness.Must(t, b.InstallCRDs(t.Context(), crd))
	widgets := b.Dynamic.Resource(schema.GroupVersionResource{Group: crd.Spec.Group, Version: "v1", Resource: "widgets"}).Namespace("default")
	ctx, stop := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	defer writing.Wait()
	defer stop()
	// Two managers write each object nine times a second. On "busy", each keeps to a field of its own.
	for name, labels := range map[string][2]string{"contested": {"size", "size"}, "busy": {"size", "colour"}} {
		// The API server tracks no manager of an object that was created with no field.
		widget := parse[unstructured.Unstructured](t, `{apiVersion: fought.example.com/v1, kind: Widget, metadata: {name: %s, labels: {size: new}}}`, name)
		harness.Eventually(t, "a Widget", func() error { return created(widgets.Create(ctx, widget, metav1.CreateOptions{})) })
		writing.Go(func() {
			for turn := 0; ctx.Err() == nil; turn++ {
				patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: "%d"}}}`, labels[turn%2], turn)
				options := metav1.PatchOptions{FieldManager: []string{"owner", "platform"}[turn%2]}
				if _, err := widgets.Patch(ctx, name, types.MergePatchType, patch, options); err != nil && ctx.Err() == nil {
					t.Error(err)
				}
				time.Sleep(100 * time.Millisecond)
			}
		})
	}
	b.doctorFinds(t, "hot-loop.widget.default.contested.fought.example.com", diagnose.Warning, "owner, platform", ".metadata.labels.size")
	if finding, found := b.examine(t).find("hot-loop.widget.default.busy.fought.example.com"); found {
		t.Errorf("honest work counts as a loop: %+v", finding)
	}
}
