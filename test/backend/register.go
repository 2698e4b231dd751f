package backend

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/test/harness"
)

// APIServiceName returns the name of the backend's APIService.
func (b *Backend) APIServiceName() string { return b.GVK.Version + "." + b.GVK.Group }

// Register creates the APIService, or takes over the one that a CRD has caused, and waits until it
// is available.
func (b *Backend) Register(ctx context.Context) error {
	service, err := b.expose(ctx, b.cluster, metav1.NamespaceDefault, "backend-"+b.port.String(), corev1.ServiceTypeExternalName)
	if err != nil {
		return err
	}
	wanted := &apiregistrationv1.APIService{
		ObjectMeta: metav1.ObjectMeta{Name: b.APIServiceName()},
		Spec: apiregistrationv1.APIServiceSpec{
			Group:                b.GVK.Group,
			Version:              b.GVK.Version,
			Service:              &apiregistrationv1.ServiceReference{Namespace: service.Namespace, Name: service.Name, Port: ptr.To(int32(b.port.Number))},
			CABundle:             b.CA(),
			GroupPriorityMinimum: 100,
			VersionPriority:      100,
		},
	}
	client := b.cluster.Aggregator.ApiregistrationV1().APIServices()
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if _, err := client.Create(ctx, wanted, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
			return err
		}
		live, err := client.Get(ctx, wanted.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		// While it has its label, the API server would put a CRD's APIService back.
		live.Labels, live.Spec = nil, wanted.Spec
		_, err = client.Update(ctx, live, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		return fmt.Errorf("registering %s: %w", wanted.Name, err)
	}
	b.registered.Store(true)
	return b.WaitAvailable(ctx, true)
}

// Unregister deletes the APIService.
func (b *Backend) Unregister(ctx context.Context) error {
	b.registered.Store(false)
	err := b.cluster.Aggregator.ApiregistrationV1().APIServices().Delete(ctx, b.APIServiceName(), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Nudge touches the APIService, so that the API server checks the backend and fetches its v2
// now, and not at its next poll.
func (b *Backend) Nudge(ctx context.Context) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"test.breakwater.dev/nudge":%q}}}`, rand.Text())
	_, err := b.cluster.Aggregator.ApiregistrationV1().APIServices().Patch(ctx, b.APIServiceName(), types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// WaitAvailable nudges the API server, and waits until the APIService's condition is as given.
func (b *Backend) WaitAvailable(ctx context.Context, available bool) error {
	if err := b.Nudge(ctx); err != nil {
		return err
	}
	return harness.Until(ctx, func(ctx context.Context) error {
		live, err := b.cluster.Aggregator.ApiregistrationV1().APIServices().Get(ctx, b.APIServiceName(), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(live.Status.Conditions, func(c apiregistrationv1.APIServiceCondition) bool {
			return c.Type == apiregistrationv1.Available && c.Reason != "Local" && (c.Status == apiregistrationv1.ConditionTrue) == available
		}) {
			return fmt.Errorf("APIService %s has conditions %v", live.Name, live.Status.Conditions)
		}
		return nil
	})
}
