package findings

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/harness"
)

func (b *bed) testHotLoop(t *testing.T) {
	b.guardConfigMaps(t, "contested", backend.NewWebhook(t, backend.Admission(allowAll)).ClientConfig())
	const name = "hot-loop.validatingwebhookconfiguration.contested"
	configs := b.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()

	// Both managers write all the time. It is a loop only while they disagree.
	var disagree atomic.Bool
	ctx, stop := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	defer writing.Wait()
	defer stop()
	writing.Go(func() {
		for turn := 0; ctx.Err() == nil; turn++ {
			manager, operator := "owner", "Exists"
			if turn%2 == 1 {
				manager = "platform"
				if disagree.Load() {
					operator = "DoesNotExist"
				}
			}
			patch := fmt.Appendf(nil, `{"webhooks":[{"name":"contested.example.com","namespaceSelector":{"matchExpressions":[{"key":"system","operator":%q}]}}]}`, operator)
			if _, err := configs.Patch(ctx, "contested", types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: manager}); err != nil && ctx.Err() == nil {
				t.Error(err)
			}
			time.Sleep(80 * time.Millisecond)
		}
	})
	b.quiet(t, name)

	disagree.Store(true)
	finding := b.finds(t, name, diagnose.Warning, "owner", "platform", "namespaceSelector")
	if config, err := configs.Get(ctx, "contested", metav1.GetOptions{}); err != nil || config.Generation < 10 {
		t.Fatalf("the loop did not run: %v, %v", config, err)
	}
	b.paste(t, ".", finding)
	disagree.Store(false)
	b.quiet(t, name)
}

func (b *bed) testKeptHook(t *testing.T) {
	ctx := t.Context()
	const keep, hook = "helm.sh/resource-policy: keep", `helm.sh/hook: "pre-install,pre-upgrade"`
	for name, annotations := range map[string]string{
		"passwords":  keep + ", " + hook,
		"deleted":    keep + ", " + hook,
		"only-kept":  keep,
		"only-hook":  hook,
		"on-failure": keep + ", " + hook + ", helm.sh/hook-delete-policy: hook-failed",
	} {
		secret := parse[corev1.Secret](t, `{metadata: {name: %s, annotations: {%s}}, stringData: {password: hunter2}}`, name, annotations)
		harness.Must(t, created(b.Client.CoreV1().Secrets("default").Create(ctx, secret, metav1.CreateOptions{})))
	}
	const prefix = "kept-hook.secret.default."
	finding := b.doctorFinds(t, prefix+"passwords", diagnose.Warning, "helm.sh/hook: pre-install,pre-upgrade")

	// The server may not read Secrets. It learns of one when its delete passes by.
	reply, err := harness.Do(ctx, b.front.Config(b.Admin), http.MethodDelete, "/api/v1/namespaces/default/secrets/deleted", nil)
	harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))
	harness.Eventually(t, "the server to report the delete", func() error {
		findings, err := b.served(ctx)
		return errors.Join(err, holds(fmt.Sprint(findings), "default/deleted was forwarded"))
	})

	b.paste(t, ".", finding)
	b.doctorQuiet(t, prefix+"passwords", prefix+"only-kept", prefix+"only-hook", prefix+"on-failure")
}
