package certs

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/klog/v2"
)

// awaitNamespaceDeletion returns once the Service's namespace is being deleted, or ctx has ended.
// It watches, since the namespace controller waits only 5 s before it deletes the pods and their account.
func (r *Registration) awaitNamespaceDeletion(ctx context.Context) {
	namespace := cache.NewListWatchFromClient(r.Cluster.CoreV1().RESTClient(), "namespaces", metav1.NamespaceAll,
		fields.OneTermEqualSelector(metav1.ObjectNameField, r.Service.Namespace))
	// It fails only when ctx ends.
	_, _ = watchtools.UntilWithSync(ctx, namespace, &corev1.Namespace{}, nil, func(event watch.Event) (bool, error) {
		seen, ok := event.Object.(*corev1.Namespace)
		return ok && seen.DeletionTimestamp != nil, nil
	})
}

// withdraw deletes the APIService. An owner reference cannot do this: the namespace
// is not gone until the APIService is, and a cluster-wide object has no owner in a namespace.
func (r *Registration) withdraw(ctx context.Context) {
	log := klog.FromContext(ctx)
	// It fails only when ctx ends.
	_ = wait.PollUntilContextCancel(ctx, pendingInterval, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, settledInterval)
		defer cancel()
		registered, err := r.APIServices.Get(ctx, r.name(), metav1.GetOptions{})
		if err == nil && r.owns(registered) {
			if err = r.APIServices.Delete(ctx, r.name(), *metav1.NewPreconditionDeleteOptions(string(registered.UID))); err == nil {
				log.Info("Deleted the APIService, since Breakwater's namespace is being deleted")
			}
		}
		if err != nil && !apierrors.IsNotFound(err) {
			log.Error(err, "Cannot delete the APIService, and no namespace can finish deleting until someone does", "remedy", "kubectl delete apiservice "+r.name())
			return false, nil
		}
		return true, nil
	})
}
