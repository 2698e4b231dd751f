package guards

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/hotloop"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// controller repeats a write ten times a second, and counts those that succeed.
type controller struct {
	landed atomic.Int64
	stop   func()
}

func startController(t *testing.T, write func(context.Context) error) *controller {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	c := &controller{stop: func() {
		cancel()
		running.Wait()
	}}
	running.Go(func() {
		wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
			if write(ctx) == nil {
				c.landed.Add(1)
			}
		}, 90*time.Millisecond, 0.2, false)
	})
	t.Cleanup(c.stop)
	return c
}

// applier returns a forced server-side apply, through client-go, which waits out a 429 and tries again.
func applier(t *testing.T, config *rest.Config, manager, path, manifest string) func(context.Context) error {
	client := clientFor(t, config).RESTClient()
	return func(ctx context.Context) error {
		return client.Patch(types.ApplyPatchType).AbsPath(path).Param("fieldManager", manager).Param("force", "true").Body([]byte(manifest)).Do(ctx).Error()
	}
}

// awaitDoctor waits until a watch such as doctor's finds that loop.
func (b bed) awaitDoctor(t *testing.T, name, managers, field string) {
	t.Helper()
	harness.Eventually(t, "a short watch to find the loop", func() error {
		seen, err := hotloop.Watch(t.Context(), b.Config(b.Admin))
		if err == nil && !slices.ContainsFunc(seen.Loops, func(loop diagnose.WriteLoop) bool {
			return loop.Object.Name == name && fmt.Sprint(loop.Managers) == managers && slices.Equal(loop.Fields, []string{field}) && loop.Rate > 0
		}) {
			err = fmt.Errorf("it found %+v", seen.Loops)
		}
		return err
	})
}

func (b bed) aFightIsNamedAndDamped(t *testing.T) {
	namespace := newNamespace(t, b.Cluster)
	path := "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/" + namespace
	// With no rules, the webhook is never called.
	closed := harness.NewPort(t)
	manifest := func(selector string) string {
		return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: %s},
			webhooks: [{name: fought.example.com, sideEffects: None, admissionReviewVersions: [v1],
			clientConfig: {url: "https://%s"}, namespaceSelector: {matchLabels: {side: %s}}}]}`, namespace, closed.Address(), selector)
	}
	through, began := b.strict.Config(b.Admin), time.Now()
	platform := startController(t, applier(t, b.Config(b.Admin), "platform", path, manifest("platform")))
	owner := startController(t, applier(t, through, "owner", path, manifest("owner")))

	// Neither writes through this other front, so it has only its watch to go by.
	b.defaults.awaitFinding(t, "hot-loop", namespace, "owner, platform", "namespaceSelector")
	t.Logf("named after %v and %d writes", time.Since(began), platform.landed.Load()+owner.landed.Load())

	var refusal harness.Reply
	harness.Eventually(t, "the owner to be damped", func() error {
		if b.strict.metric(t, "breakwater_damped_writes_total") == 0 {
			return errors.New("no write has been")
		}
		refusal = do(t, through, "PATCH", path+"?fieldManager=owner&force=true", manifest("owner"), "Content-Type", string(types.ApplyPatchType))
		return refusal.Expect(http.StatusTooManyRequests)
	})
	if refusal.Header.Get("Retry-After") == "" || !containsAll(string(refusal.Body), "Breakwater", "owner and platform", "namespaceSelector") || warningsOf(refusal) == "" {
		t.Errorf("got the refusal %v %s", refusal.Header, refusal.Body)
	}

	const writes = 4
	began, before := time.Now(), owner.landed.Load()
	for i := 0; owner.landed.Load() < before+writes; i++ {
		for other, body := range map[string]string{
			"/api/v1/namespaces/" + namespace + "/configmaps/progress":                fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: progress}, data: {step: '%d'}}", i),
			"/apis/coordination.k8s.io/v1/namespaces/" + namespace + "/leases/leader": fmt.Sprintf("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader}, spec: {holderIdentity: '%d'}}", i%2),
		} {
			if reply := do(t, through, "PATCH", other+"?fieldManager=owner", body, "Content-Type", string(types.ApplyPatchType)); reply.Status/100 != 2 || warningsOf(reply) != "" {
				t.Fatalf("the owner's write to %s got %d %s %s", other, reply.Status, reply.Body, warningsOf(reply))
			}
		}
		if time.Since(began) > harness.Patience {
			t.Fatal("the owner's writes no longer land")
		}
		// This is the pace of the traffic, not a wait.
		time.Sleep(100 * time.Millisecond)
	}
	rate := float64(owner.landed.Load()-before) / time.Since(began).Seconds()
	t.Logf("damped to %.2f writes a second", rate)
	if rate > 1 {
		t.Errorf("damped to %.2f writes a second", rate)
	}
	b.strict.expectTraces(t, "Damping a caller's writes", "breakwater_hot_loops")
	b.strict.awaitFinding(t, "hot-loop", namespace, "429")

	owner.stop()
	startController(t, applier(t, b.Config(b.Admin), "owner", path, manifest("owner")))
	b.awaitDoctor(t, namespace, "[owner platform]", `.webhooks[name="fought.example.com"].namespaceSelector`)
}

func (b bed) aFightOverAnUnwatchedKindIsNamed(t *testing.T) {
	namespace := newNamespace(t, b.Cluster)
	// Upstream tracks no managers for an object that was created with no fields.
	fought := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "fought"}, Data: map[string]string{"side": "neither"}}
	_, err := b.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(), fought, metav1.CreateOptions{})
	harness.Must(t, err)
	// These read, change and update, in protobuf, as controllers do.
	updater := func(config *rest.Config, manager string) func(context.Context) error {
		config.UserAgent = manager + "/v1"
		configMaps := clientFor(t, config).CoreV1().ConfigMaps(namespace)
		return func(ctx context.Context) error {
			configMap, err := configMaps.Get(ctx, "fought", metav1.GetOptions{})
			if err == nil {
				configMap.Data = map[string]string{"side": manager}
				_, err = configMaps.Update(ctx, configMap, metav1.UpdateOptions{})
			}
			return err
		}
	}
	startController(t, updater(b.Config(b.Admin), "outsider"))
	startController(t, updater(b.defaults.Config(b.Admin), "insider"))
	b.defaults.awaitFinding(t, "hot-loop", "ConfigMap "+namespace+"/fought", "insider, outsider", ".data.side")
}

func (b bed) fightsOverAPIsAreWatched(t *testing.T) {
	crd := crdgen.Simple("fought.example.com", "Thing")
	harness.Must(t, b.InstallCRDs(t.Context(), crd))
	for _, object := range []struct{ apiVersion, kind, resource, name string }{
		{"apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", crd.Name},
		{"apiregistration.k8s.io/v1", "APIService", "apiservices", "v1." + crd.Spec.Group},
	} {
		var controllers []*controller
		for _, manager := range []string{"left", "right"} {
			manifest := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, annotations: {side: %s}}}", object.apiVersion, object.kind, object.name, manager)
			path := "/apis/" + object.apiVersion + "/" + object.resource + "/" + object.name
			controllers = append(controllers, startController(t, applier(t, b.Config(b.Admin), manager, path, manifest)))
		}
		b.defaults.awaitFinding(t, "hot-loop", object.kind+" "+object.name, "left, right", ".metadata.annotations.side")
		for _, c := range controllers {
			c.stop()
		}
	}

	if _, err := hotloop.Watch(t.Context(), b.Config(b.Nobody)); err == nil || !containsAll(err.Error(), "apiservices", "forbidden") {
		t.Errorf("a watch with no rights gave %v", err)
	}
}
