package backend

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"net/http"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/test/harness"
)

// Webhook is an admission or conversion webhook that can be stopped and started on its port.
type Webhook struct {
	*server
	calls atomic.Int64
}

// StartWebhook serves handler, such as Admission or Conversion. The caller must close it.
func StartWebhook(handler http.Handler) (*Webhook, error) {
	webhook := &Webhook{}
	counted := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		webhook.calls.Add(1)
		handler.ServeHTTP(w, r)
	})
	// Over HTTP/2 a hang-up would be a stream error, and not the EOF of real reports.
	var err error
	if webhook.server, err = startServer(counted, &tls.Config{NextProtos: []string{"http/1.1"}}); err != nil {
		return nil, err
	}
	return webhook, nil
}

// NewWebhook starts a webhook that lasts as long as the test.
func NewWebhook(t testing.TB, handler http.Handler) *Webhook {
	t.Helper()
	webhook, err := StartWebhook(handler)
	harness.Must(t, err)
	t.Cleanup(webhook.Close)
	return webhook
}

// Calls returns how many requests have reached the webhook.
func (w *Webhook) Calls() int { return int(w.calls.Load()) }

// ClientConfig points a webhook configuration at the webhook, by URL.
func (w *Webhook) ClientConfig() admissionregistrationv1.WebhookClientConfig {
	return admissionregistrationv1.WebhookClientConfig{URL: ptr.To(w.URL()), CABundle: w.CA()}
}

// Validating returns a fail-closed configuration that sends the webhook each create of a core resource.
func (w *Webhook) Validating(name, resource string) *admissionregistrationv1.ValidatingWebhookConfiguration {
	return &admissionregistrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Webhooks: []admissionregistrationv1.ValidatingWebhook{{
			Name:                    name + ".example.com",
			ClientConfig:            w.ClientConfig(),
			AdmissionReviewVersions: []string{"v1"},
			SideEffects:             ptr.To(admissionregistrationv1.SideEffectClassNone),
			TimeoutSeconds:          ptr.To[int32](30),
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{resource}},
			}},
		}},
	}
}

// Expose points a webhook configuration at the webhook through a new Service, of type ExternalName
// or ClusterIP. The latter needs Linux, and works whatever EndpointSlices the test gives it.
func (w *Webhook) Expose(ctx context.Context, cluster *harness.Cluster, namespace, name string, kind corev1.ServiceType) (admissionregistrationv1.WebhookClientConfig, error) {
	_, err := w.expose(ctx, cluster, namespace, name, kind)
	service := &admissionregistrationv1.ServiceReference{Namespace: namespace, Name: name, Port: ptr.To(int32(w.port.Number))}
	return admissionregistrationv1.WebhookClientConfig{Service: service, CABundle: w.CA()}, err
}

// ConvertWith returns a CRD's spec.conversion for the result of ClientConfig or Expose.
func ConvertWith(config admissionregistrationv1.WebhookClientConfig) *apiextensionsv1.CustomResourceConversion {
	client := &apiextensionsv1.WebhookClientConfig{URL: config.URL, CABundle: config.CABundle}
	if service := config.Service; service != nil {
		client.Service = &apiextensionsv1.ServiceReference{Namespace: service.Namespace, Name: service.Name, Port: service.Port}
	}
	return &apiextensionsv1.CustomResourceConversion{
		Strategy: apiextensionsv1.WebhookConverter,
		Webhook:  &apiextensionsv1.WebhookConversion{ClientConfig: client, ConversionReviewVersions: []string{"v1"}},
	}
}

// Admission answers each review with decide's response. If that is nil, it hangs up instead, and
// the API server sees EOF.
func Admission(decide func(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
			http.Error(w, "not an AdmissionReview", http.StatusBadRequest)
			return
		}
		decision := decide(review.Request)
		if decision == nil {
			panic(http.ErrAbortHandler)
		}
		response := *decision
		response.UID = review.Request.UID
		writeJSON(w, admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: &response})
	})
}

// Conversion converts objects by changing their apiVersion alone.
func Conversion() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review apiextensionsv1.ConversionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
			http.Error(w, "not a ConversionReview", http.StatusBadRequest)
			return
		}
		response := &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, raw := range review.Request.Objects {
			object := &unstructured.Unstructured{}
			if err := object.UnmarshalJSON(raw.Raw); err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
			object.SetAPIVersion(review.Request.DesiredAPIVersion)
			response.ConvertedObjects = append(response.ConvertedObjects, runtime.RawExtension{Object: object})
		}
		writeJSON(w, apiextensionsv1.ConversionReview{TypeMeta: review.TypeMeta, Response: response})
	})
}

func writeJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // fails only if the caller has gone
}
