package harness_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/test/harness"
)

const hookedManifests = `
apiVersion: v1
kind: Secret
metadata:
  name: hook
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
`

func TestCluster(t *testing.T) {
	ctx := t.Context()
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	admin := cluster.Config(cluster.Admin)

	t.Run("Argo CD's engine recreates a hook on each sync", func(t *testing.T) {
		var uids []string
		for range 2 {
			result, err := harness.ArgoSync(ctx, admin, harness.ArgoSyncOptions{Manifests: hookedManifests})
			harness.Must(t, err)
			if len(result.Sync.Resources) != 2 || result.Sync.Resources[0].Hook != "PreSync" || !slices.Contains(result.Watched, "apps/v1/Deployment") {
				t.Fatalf("got %+v, watching %v", result.Sync, result.Watched)
			}
			hook, err := cluster.Client.CoreV1().Secrets("default").Get(ctx, "hook", metav1.GetOptions{})
			harness.Must(t, err)
			uids = append(uids, string(hook.UID))
		}
		if uids[0] == uids[1] {
			t.Error("the second sync left the hook in place")
		}
	})

	t.Run("Argo CD's engine reports each failed try", func(t *testing.T) {
		result, err := harness.ArgoSync(ctx, cluster.Config(cluster.Nobody), harness.ArgoSyncOptions{Tries: 2, Pause: time.Millisecond})
		if err == nil || len(result.ClusterErrors) != 2 {
			t.Errorf("got %+v and error %v, want two failed tries", result, err)
		}
	})

	t.Run("controllers finish deleting a namespace", func(t *testing.T) {
		controllers, err := cluster.StartControllers(ctx, "namespace")
		harness.Must(t, err)
		defer controllers.Kill()
		namespaces := cluster.Client.CoreV1().Namespaces()
		harness.Must(t, cluster.EnsureNamespace(ctx, "doomed"))
		harness.Must(t, namespaces.Delete(ctx, "doomed", metav1.DeleteOptions{}))
		harness.Eventually(t, "the namespace to go", func() error {
			if _, err := namespaces.Get(ctx, "doomed", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				return errors.Join(fmt.Errorf("it is still there: %.2000s", controllers.Log()), err)
			}
			return nil
		})
	})

	t.Run("a paused server answers nothing until it resumes", func(t *testing.T) {
		cluster.Pause()
		short, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
		_, err := harness.Get(short, admin, "/version")
		cluster.Resume()
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v, want a timeout", err)
		}
		reply, err := harness.Get(ctx, admin, "/version")
		harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))
	})
}
