package differential

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	watchtools "k8s.io/client-go/tools/watch"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

func TestPromise8UnderWriteFaults(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.compare(t, "dead wildcard webhook", sickWebhook(backend.Dead))
	b.compare(t, "hanging wildcard webhook", sickWebhook(backend.Hanging))
	b.compare(t, "webhook blip", webhookBlip)
	b.compare(t, "bad webhook certificate", badCertificate)
	b.compare(t, "a webhook that blocks its own pods and the system's", blockedPods)
	b.compare(t, "controllers fighting", controllersFighting)
	b.compare(t, "a kept hook that is never in sync", keptHook)
	b.compare(t, "stuck CRD", stuckCRD)
	b.compare(t, "a CRD and its object back to back", newKind)

	// These borrow the control plane, since its first v2 was a good one.
	b.compare(t, "weak ETags", weakETags)
	t.Run("one list in twenty fails once", b.testPassingListErrors)
	t.Run("a CRD and an APIService that share a group/version", b.testHealthyPair)
	b.compare(t, "frozen schema and flapping v3", frozenSchema)
}

func sickWebhook(sickness backend.Sickness) func(*scene) {
	return func(s *scene) {
		backend.NewSickWebhook(s, s.cluster, sickness)
		// The clients would hide a refusal that invites a retry.
		s.before = func(config *rest.Config) {
			reply, err := harness.Get(s.Context(), config, "/apis")
			if err := errors.Join(err, reply.Expect(http.StatusOK)); err != nil {
				s.Errorf("a new token's first request: %v", err)
			}
		}
	}
}

func allow(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Allowed: true}
}

func (s *scene) installWebhook(configuration *admissionregistrationv1.ValidatingWebhookConfiguration) {
	configurations := s.cluster.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	_, err := configurations.Create(s.Context(), configuration, metav1.CreateOptions{})
	s.must(err)
	s.undo(func(ctx context.Context) error {
		return configurations.Delete(ctx, configuration.Name, metav1.DeleteOptions{})
	})
}

// guardConfigMaps sends the webhook the ConfigMaps of the scene's namespace.
func (s *scene) guardConfigMaps(webhook *backend.Webhook) *admissionregistrationv1.ValidatingWebhookConfiguration {
	configuration := webhook.Validating(s.workload.Namespace, "configmaps")
	configuration.Webhooks[0].NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: s.workload.Namespace}}
	return configuration
}

// The webhook hangs up on each object's first dry run, so that both ways meet the same fault.
func webhookBlip(s *scene) {
	var seen sync.Map
	s.installWebhook(s.guardConfigMaps(backend.NewWebhook(s, backend.Admission(func(request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		if _, again := seen.LoadOrStore(request.Name, nil); *request.DryRun && !again {
			return nil
		}
		return allow(request)
	}))))
	s.broken, s.symptom = FluxApplies, "EOF"
}

func badCertificate(s *scene) {
	configuration := s.guardConfigMaps(backend.NewWebhook(s, backend.Admission(allow)))
	configuration.Webhooks[0].ClientConfig.CABundle = s.cluster.Authority.PEM
	s.installWebhook(configuration)
	s.broken, s.symptom = KubectlApplies, "x509"
}

func blockedPods(s *scene) {
	webhook := backend.NewWebhook(s, backend.Admission(allow))
	configuration := webhook.Validating(s.workload.Namespace, "pods")
	var err error
	configuration.Webhooks[0].ClientConfig, err = webhook.Expose(s.Context(), s.cluster, s.workload.Namespace, "webhook", corev1.ServiceTypeExternalName)
	s.must(err)
	webhook.Stop()
	s.installWebhook(configuration)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "dns"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "dns", Image: "dns"}}}}
	for _, namespace := range []string{metav1.NamespaceSystem, s.workload.Namespace} {
		harness.Eventually(s, "pods to be blocked in "+namespace, func() error {
			_, err := s.cluster.Client.CoreV1().Pods(namespace).Create(s.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			if err == nil || !strings.Contains(err.Error(), "failed calling webhook") {
				return errors.Join(errors.New("they are not"), err)
			}
			return nil
		})
	}
}

// Both rivals write through the front, with the agent's own token.
func controllersFighting(s *scene) {
	configuration := s.guardConfigMaps(backend.NewWebhook(s, backend.Admission(allow)))
	s.installWebhook(configuration)
	s.meanwhile(40, 50*time.Millisecond, func(ctx context.Context, round int) error {
		path := fmt.Sprintf("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/%s?fieldManager=rival-%d", configuration.Name, round%2)
		patch := fmt.Appendf(nil, `[{"op":"replace","path":"/webhooks/0/timeoutSeconds","value":%d}]`, 20+round%2)
		reply, err := harness.Do(ctx, s.front.Config(s.agent), http.MethodPatch, path, patch, "Content-Type", string(types.JSONPatchType))
		return errors.Join(err, reply.Expect(http.StatusOK))
	})
}

// Helm renders a new value each time. Argo CD's second sync deletes the hook before it creates it again.
// This is the one exception to promise 8.
func keptHook(s *scene) {
	s.workload.ArgoSyncs, s.refusal = 2, "Breakwater refuses this delete"
	s.workload.Manifests = `---
apiVersion: v1
kind: Secret
metadata:
  name: NAME
  namespace: NAMESPACE
  annotations: {helm.sh/hook: "pre-install,pre-upgrade", helm.sh/resource-policy: keep}
stringData: {password: "{{ randAlphaNum 16 }}"}
`
	watcher, err := s.cluster.Client.CoreV1().Secrets(s.workload.Namespace).Watch(s.Context(), metav1.ListOptions{ResourceVersion: "0"})
	s.must(err)
	s.before = func(config *rest.Config) {
		if config.Host == s.cluster.URL {
			return
		}
		ctx, cancel := context.WithTimeout(s.Context(), harness.Patience)
		defer cancel()
		_, err := watchtools.UntilWithoutRetry(ctx, watcher, func(event watch.Event) (bool, error) { return event.Type == watch.Deleted, nil })
		if err != nil {
			s.Fatalf("no direct sync deleted the kept Secret: %v", err)
		}
	}
}

func stuckCRD(s *scene) {
	crd := crdgen.Simple(s.group, "Widget")
	s.must(errors.Join(s.cluster.InstallCRDs(s.Context(), crd), s.cluster.CreateObject(s.Context(), crd, "v1", "stuck")))
	widgets := s.cluster.Dynamic.Resource(schema.GroupVersionResource{Group: s.group, Version: "v1", Resource: "widgets"}).Namespace("default")
	_, err := widgets.Patch(s.Context(), "stuck", types.MergePatchType, []byte(`{"metadata":{"finalizers":["example.com/never"]}}`), metav1.PatchOptions{})
	s.must(err)
	s.must(s.cluster.Extensions.ApiextensionsV1().CustomResourceDefinitions().Delete(s.Context(), crd.Name, metav1.DeleteOptions{}))
	s.await("/apis/"+s.group+"/v1/namespaces/default/widgets/stuck", http.StatusOK, "deletionTimestamp")
	s.awaitKind("Widget")
}

// kubectl and Helm look every kind up before they apply anything, and Argo CD waits for the CRD.
func newKind(s *scene) {
	s.workload.Manifests = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.NAME.example.com}
spec:
  group: NAME.example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
{apiVersion: NAME.example.com/v1, kind: Widget, metadata: {name: NAME, namespace: NAMESPACE}}
`
	s.broken, s.symptom = HelmInstalls, "no matches for kind"
}
