package backend

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/test/harness"
)

// Sickness is what ails a webhook on every resource.
type Sickness string

const (
	// Dead is a closed port with failurePolicy Fail, so every create fails.
	Dead Sickness = "dead"
	// Hanging never answers and has failurePolicy Ignore, so every create takes 5 seconds.
	Hanging Sickness = "hanging"
)

// NewSickWebhook sends every create, access reviews included, to a sick webhook, and waits until
// that is in force. Create users and Breakwater's account first. It lasts until cure, or the test's end.
func NewSickWebhook(t testing.TB, cluster *harness.Cluster, sickness Sickness) (cure func()) {
	t.Helper()
	webhook := NewWebhook(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		// The server notices that a caller has left only once it has read the body.
		_, _ = io.Copy(io.Discard, r.Body)
		stall(r)
	}))
	configuration := webhook.Validating("sick-"+string(sickness), "*")
	hook := &configuration.Webhooks[0]
	hook.Rules[0].APIGroups, hook.Rules[0].APIVersions, hook.TimeoutSeconds = []string{"*"}, []string{"*"}, ptr.To[int32](5)
	if sickness == Dead {
		webhook.Stop()
	} else {
		hook.FailurePolicy = ptr.To(admissionregistrationv1.Ignore)
	}
	// hit reports whether a review meets the webhook.
	hit := func(ctx context.Context) bool {
		calls := webhook.Calls()
		_, err := cluster.Client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: "get", Path: "/apis"}},
		}, metav1.CreateOptions{})
		return err != nil || webhook.Calls() > calls
	}
	await := func(ctx context.Context, inForce bool) error {
		return harness.Until(ctx, func(ctx context.Context) error {
			if hit(ctx) != inForce {
				return errors.New("the API server has not noticed the webhook's change")
			}
			return nil
		})
	}

	configurations := cluster.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	_, err := configurations.Create(t.Context(), configuration, metav1.CreateOptions{})
	harness.Must(t, err)
	cure = sync.OnceFunc(func() {
		if !cluster.Running() {
			return
		}
		webhook.Stop()
		ctx := context.WithoutCancel(t.Context())
		harness.Must(t, configurations.Delete(ctx, configuration.Name, metav1.DeleteOptions{}))
		harness.Must(t, await(ctx, false))
	})
	t.Cleanup(cure)
	harness.Must(t, await(t.Context(), true))
	return cure
}
