package argocd

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// The binary of that commit connected this controller of Argo CD 2.11, to its own cluster and another.
func TestAProxyOfReleaseB5d0ff6IsUndone(t *testing.T) {
	read := func(name string) (w connect.Workload) {
		text, err := os.ReadFile("testdata/b5d0ff6/" + name)
		if err = errors.Join(err, yaml.UnmarshalStrict(text, &w.Spec.Template)); err != nil {
			t.Fatal(err)
		}
		return w
	}
	controller := read("template.yaml")
	record, err := proxyOf([]connect.Workload{controller})
	if err != nil || !record.has(argocd.InCluster) || !record.has("https://prod.test") || !slices.Equal(record.Direct, []string{"vault.test"}) {
		t.Fatalf("got %+v, %v", record, err)
	}
	if again := string(connect.JSON(record)); again != marksOf(controller.Spec.Template).proxy {
		t.Errorf("not all of it was read: %s", again)
	}
	patch := podPatch{Patch: connect.NewPatch(mainContainer(controller.Spec.Template.Spec).Name)}
	patch.unmount()
	patch.route(new(record.without(record.Servers...)), "")
	var undone corev1.PodTemplateSpec
	text, err := strategicpatch.StrategicMergePatch(connect.JSON(controller.Spec.Template), connect.JSON(patch.Patch), undone)
	if err = errors.Join(err, json.Unmarshal(text, &undone)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(read("template-before.yaml").Spec.Template, undone, cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
}
