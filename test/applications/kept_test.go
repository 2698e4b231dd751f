//go:build argocd

package applications

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/test/applications/bed"
	"breakwater.dev/breakwater/test/harness"
)

// keptChart takes the annotation that orders the Secret, and a value that makes a commit need a sync.
const keptChart = `---
{apiVersion: v1, kind: Secret, metadata: {name: db, annotations: {helm.sh/resource-policy: keep, %s}}, stringData: {user: app}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {message: %s}}
`

// This is the one exception to promise 8: the two sides must end differently.
func TestAKeptHookSurvivesByDefault(t *testing.T) {
	t.Parallel()
	const (
		asHook   = "helm.sh/hook: 'pre-install,pre-upgrade'"
		asRemedy = "argocd.argoproj.io/sync-wave: '-1'"
	)
	ctx, s := t.Context(), newScene(t, bed.New(t), setting{})
	core := s.direct.Hub.Client.CoreV1()
	commit := func(d *side, annotation, value string) {
		d.Commit(map[string]string{d.named("app"): fmt.Sprintf(keptChart, annotation, value)})
	}
	awaitSync := func(d *side, value string) *corev1.Secret {
		t.Helper()
		d.Await(d.named("app"), func(app bed.Application) error {
			live, err := core.ConfigMaps(d.destination).Get(ctx, "app", metav1.GetOptions{})
			if err == nil && live.Data["message"] != value {
				err = fmt.Errorf("the ConfigMap has %v", live.Data)
			}
			return errors.Join(err, app.Synced())
		})
		secret, err := core.Secrets(d.destination).Get(ctx, "db", metav1.GetOptions{})
		harness.Must(t, err)
		return secret
	}

	for _, d := range s.sides() {
		commit(d, asHook, "first")
		d.Create(bed.App{Name: d.named("app"), Cluster: d.cluster, Namespace: d.destination})
		// By default Argo CD repeats a failed sync for minutes before it takes the next commit.
		_, err := d.Client().Patch(ctx, d.named("app"), types.MergePatchType, []byte(`{"spec": {"syncPolicy": {"retry": {"limit": 0}}}}`), metav1.PatchOptions{})
		harness.Must(t, err)
	}
	s.start()
	uids := map[*side]types.UID{}
	for _, d := range s.sides() {
		uids[d] = awaitSync(d, "first").UID
		// As a Job would, on the first install.
		_, err := core.Secrets(d.destination).Patch(ctx, "db", types.MergePatchType, []byte(`{"stringData": {"password": "only copy"}}`), metav1.PatchOptions{})
		harness.Must(t, err)
		commit(d, asHook, "second")
	}

	if lost := awaitSync(s.direct, "second"); lost.UID == uids[s.direct] || lost.Data["password"] != nil {
		t.Fatal("directly, the second sync did not replace the Secret")
	}

	d := s.through
	d.Await(d.named("app"), func(app bed.Application) error {
		secret, err := core.Secrets(d.destination).Get(ctx, "db", metav1.GetOptions{})
		if err != nil || secret.UID != uids[d] {
			t.Fatalf("through Breakwater, the second sync deleted the Secret (%v)", err)
		}
		live, err := d.Client().Get(ctx, d.named("app"), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if shown := fmt.Sprint(live.Object["status"]); app.Status.OperationState.Phase == "Running" ||
			!strings.Contains(shown, "Breakwater refuses this delete") || !strings.Contains(shown, "argocd.argoproj.io/sync-wave") {
			return fmt.Errorf("it does not show a failed sync with the remedy: %s", shown)
		}
		t.Logf("the sync is %s: %s", app.Status.OperationState.Phase, app.Status.OperationState.Message)
		return nil
	})

	// The first sync after the remedy still meets a live object that is marked as a hook.
	for _, value := range []string{"third", "fourth"} {
		commit(d, asRemedy, value)
		if kept := awaitSync(d, value); kept.UID != uids[d] || string(kept.Data["password"]) != "only copy" {
			t.Fatalf("after the remedy, the %s sync lost the password", value)
		}
	}
}
