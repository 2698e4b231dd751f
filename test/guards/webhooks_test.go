package guards

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/internal/guard"
	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/harness"
)

const (
	validating, mutating = "validating", "mutating"
	dryRun, forReal      = "&dryRun=All", ""
)

// decision answers a webhook's nth call since it was set, or hangs up by returning nil.
type decision func(call int64) *admissionv1.AdmissionResponse

func allow(int64) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Allowed: true}
}
func hangUp(int64) *admissionv1.AdmissionResponse { return nil }

func hangUpOnOneIn(n int64) decision {
	return func(call int64) *admissionv1.AdmissionResponse {
		if call%n == 1 {
			return nil
		}
		return allow(call)
	}
}

// hook is a fail-closed webhook on the ConfigMaps of a namespace of its own.
type hook struct {
	*backend.Webhook
	name, namespace string
	decide          atomic.Pointer[decision]
	count           atomic.Int64
}

func (h *hook) set(decide decision) {
	h.decide.Store(&decide)
	h.count.Store(0)
}

func newHook(t *testing.T, cluster *harness.Cluster, kind string, decide decision) *hook {
	h := &hook{namespace: newNamespace(t, cluster)}
	h.name = h.namespace + ".example.com"
	h.set(allow)
	h.Webhook = backend.NewWebhook(t, backend.Admission(func(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		return (*h.decide.Load())(h.count.Add(1))
	}))
	webhook := registrationv1.ValidatingWebhook{
		Name: h.name, ClientConfig: h.ClientConfig(), AdmissionReviewVersions: []string{"v1"},
		SideEffects: ptr.To(registrationv1.SideEffectClassNone), TimeoutSeconds: ptr.To[int32](30),
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: h.namespace}},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.OperationAll},
			Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
		}},
	}
	var err error
	meta, registration := metav1.ObjectMeta{Name: h.namespace}, cluster.Client.AdmissionregistrationV1()
	if kind == validating {
		configuration := &registrationv1.ValidatingWebhookConfiguration{ObjectMeta: meta, Webhooks: []registrationv1.ValidatingWebhook{webhook}}
		_, err = registration.ValidatingWebhookConfigurations().Create(t.Context(), configuration, metav1.CreateOptions{})
	} else {
		configuration := &registrationv1.MutatingWebhookConfiguration{ObjectMeta: meta, Webhooks: []registrationv1.MutatingWebhook{{
			Name: h.name, ClientConfig: webhook.ClientConfig, AdmissionReviewVersions: webhook.AdmissionReviewVersions, SideEffects: webhook.SideEffects,
			TimeoutSeconds: webhook.TimeoutSeconds, NamespaceSelector: webhook.NamespaceSelector, Rules: webhook.Rules,
		}}}
		_, err = registration.MutatingWebhookConfigurations().Create(t.Context(), configuration, metav1.CreateOptions{})
	}
	harness.Must(t, err)
	harness.Eventually(t, "the webhook to be called", func() error {
		if reply := h.apply(t, cluster.Config(cluster.Admin), dryRun); h.Calls() == 0 {
			return fmt.Errorf("it was not, and the reply was %s", reply.Body)
		}
		return nil
	})
	h.set(decide)
	return h
}

func (h *hook) manifest() string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: %s}, data: {a: b}}", h.namespace)
}

func (h *hook) path() string { return "/api/v1/namespaces/" + h.namespace + "/configmaps/settings" }

func (h *hook) apply(t *testing.T, config *rest.Config, query string, headers ...string) harness.Reply {
	t.Helper()
	return do(t, config, "PATCH", h.path()+"?fieldManager=test"+query, h.manifest(), append(headers, "Content-Type", "application/apply-patch+yaml")...)
}

func (b bed) fluxPassesBlips(t *testing.T) {
	h := newHook(t, b.Cluster, validating, allow)
	reconcile := func(config *rest.Config, times int) harness.FluxResult {
		result, err := harness.FluxApply(t.Context(), config, "---\n"+h.manifest(), times)
		harness.Must(t, err)
		return result
	}
	if result := reconcile(b.Config(b.Admin), 1); result.Passed != 1 {
		t.Fatalf("with a healthy webhook, got %+v", result)
	}

	h.set(hangUpOnOneIn(3))
	direct := reconcile(b.Config(b.Admin), 30)
	if len(direct.Errors) != 10 || !containsAll(direct.Errors[0], "dry-run failed", "failed calling webhook", "EOF") {
		t.Fatalf("directly, want 10 of 30 dry runs to fail with EOF; got %+v", direct)
	}
	h.set(hangUpOnOneIn(3))
	if result := reconcile(b.defaults.Config(b.Admin), 200); result.Passed != 200 || h.count.Load() != 300 {
		t.Errorf("through the front, got %+v after %d calls, want 200 passes after 300", result, h.count.Load())
	}

	h.set(hangUpOnOneIn(3))
	if reply := h.apply(t, b.defaults.Config(b.Admin), dryRun); !containsAll(warningsOf(reply), "Breakwater", h.name) {
		t.Errorf("got the warnings %q", warningsOf(reply))
	}
	b.defaults.expectTraces(t, h.name, "breakwater_webhook_retries_total", "outcome=recovered")
	b.defaults.awaitFinding(t, "webhook-unreachable", h.name, "EOF")
}

func (b bed) deadWebhookSeesNoStorm(t *testing.T) {
	h, config := newHook(t, b.Cluster, mutating, hangUp), b.defaults.Config(b.Admin)
	harness.Eventually(t, "the budget to be spent", func() error {
		if warnings := warningsOf(h.apply(t, config, dryRun)); !strings.Contains(warnings, "budget is spent") {
			return errors.New(warnings)
		}
		return nil
	})
	const requests = 100
	h.set(hangUp)
	for range requests {
		if reply := h.apply(t, config, dryRun); reply.Status != http.StatusInternalServerError || !strings.Contains(string(reply.Body), "failed calling webhook") {
			t.Fatalf("got %d %s, want upstream's error", reply.Status, reply.Body)
		}
	}
	// Upstream calls the webhook once for each request that it gets.
	calls := h.count.Load()
	t.Logf("%d requests became %d", requests, calls)
	if calls < requests || calls > 1.2*requests {
		t.Errorf("%d requests became %d", requests, calls)
	}
	b.defaults.expectTraces(t, "Passed on a failed webhook call", "breakwater_webhook_retries_abandoned_total", "reason=budget")
	b.defaults.awaitFinding(t, "webhook-unreachable", h.name)
}

func (b bed) realWritesAreRepeatedOnlyUnderAll(t *testing.T) {
	h := newHook(t, b.Cluster, validating, hangUpOnOneIn(100))
	harness.Must(t, h.apply(t, b.defaults.Config(b.Admin), forReal).Expect(http.StatusInternalServerError))

	h.set(hangUpOnOneIn(100))
	// With a generated name, a write that was stored twice would leave two objects.
	configMaps := clientFor(t, b.strict.Config(b.Admin)).CoreV1().ConfigMaps(h.namespace)
	created, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "once-"}}, metav1.CreateOptions{})
	harness.Must(t, err)
	stored, err := configMaps.List(t.Context(), metav1.ListOptions{})
	harness.Must(t, err)
	if len(stored.Items) != 1 || h.count.Load() != 2 {
		t.Errorf("%d objects after %d calls", len(stored.Items), h.count.Load())
	}

	h.set(hangUpOnOneIn(100))
	harness.Must(t, configMaps.Delete(t.Context(), created.Name, metav1.DeleteOptions{}))
	if _, err := configMaps.Get(t.Context(), created.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) || h.count.Load() != 2 {
		t.Errorf("after a delete with %d calls, got %v", h.count.Load(), err)
	}
}

func failedCallsAreRepeated(t *testing.T, cluster *harness.Cluster) {
	for _, kind := range []string{validating, mutating} {
		h, direct := newHook(t, cluster, kind, allow), cluster.Config(cluster.Admin)
		harness.Must(t, h.apply(t, direct, forReal).Expect(http.StatusCreated))
		h.set(hangUp)
		wording := fmt.Sprintf(`"message":"Internal error occurred: failed calling webhook \"%s\": failed to call webhook: Post `, h.name)
		if reply := h.apply(t, direct, dryRun); reply.Status != http.StatusInternalServerError || !containsAll(string(reply.Body), wording, `"reason":"InternalError"`, "EOF") {
			t.Fatalf("%s: upstream's wording has changed: %d %s", kind, reply.Status, reply.Body)
		}

		retry := guard.NewWebhookRetry(guardConfig(), guard.RetryDryRuns)
		config := guarded(cluster, retry.Wrap, nil)
		for _, mediaType := range mediaTypes(cluster) {
			h.set(hangUpOnOneIn(100))
			reply := h.apply(t, config, dryRun, "Accept", mediaType, "Accept-Encoding", "gzip")
			if reply.Status != http.StatusOK || reply.Header.Get("Content-Type") != mediaType || h.count.Load() != 2 {
				t.Errorf("%s, %s: got %d %s after %d calls", kind, mediaType, reply.Status, reply.Header.Get("Content-Type"), h.count.Load())
			}
		}
		configMaps, dry := clientFor(t, config).CoreV1().ConfigMaps(h.namespace), []string{metav1.DryRunAll}
		named := func(name string) *corev1.ConfigMap {
			return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
		}
		for verb, write := range map[string]func() error{
			"create": func() error {
				_, err := configMaps.Create(t.Context(), named("new"), metav1.CreateOptions{DryRun: dry})
				return err
			},
			"update": func() error {
				_, err := configMaps.Update(t.Context(), named("settings"), metav1.UpdateOptions{DryRun: dry})
				return err
			},
			"delete": func() error { return configMaps.Delete(t.Context(), "settings", metav1.DeleteOptions{DryRun: dry}) },
			"deletecollection": func() error {
				return configMaps.DeleteCollection(t.Context(), metav1.DeleteOptions{DryRun: dry}, metav1.ListOptions{})
			},
		} {
			h.set(hangUpOnOneIn(100))
			if err := write(); err != nil || h.count.Load() != 2 {
				t.Errorf("%s, %s: got %v after %d calls", kind, verb, err, h.count.Load())
			}
		}

		h.Stop()
		if reply := h.apply(t, config, dryRun); !containsAll(string(reply.Body), wording, "connection refused") || !strings.Contains(warningsOf(reply), "after try 6") {
			t.Errorf("%s: with the webhook stopped, got %s %s", kind, reply.Body, warningsOf(reply))
		}
	}
}

func denialsAreNotRepeated(t *testing.T, cluster *harness.Cluster) {
	for _, kind := range []string{validating, mutating} {
		h := newHook(t, cluster, kind, allow)
		config := guarded(cluster, guard.NewWebhookRetry(guardConfig(), guard.RetryAll).Wrap, nil)
		disguise := apierrors.NewInternalError(fmt.Errorf("failed calling webhook %q: failed to call webhook: EOF", h.name)).Status()
		for _, result := range []*metav1.Status{&disguise, {Code: 500, Reason: metav1.StatusReason(disguise.Message)}, nil} {
			h.set(func(int64) *admissionv1.AdmissionResponse { return &admissionv1.AdmissionResponse{Result: result} })
			reply := h.apply(t, config, dryRun)
			if h.count.Load() != 1 || !strings.Contains(string(reply.Body), fmt.Sprintf(`"message":"admission webhook \"%s\" denied the request`, h.name)) {
				t.Errorf("%s: got %s after %d calls", kind, reply.Body, h.count.Load())
			}
		}
	}
}
