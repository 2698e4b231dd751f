package adopt_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/test/harness"
)

// disconnectWhileTheControllerIsNotReady needs the StatefulSet controller, which replaces no pod that is not ready.
func (r *release) disconnectWhileTheControllerIsNotReady(t *testing.T) {
	argo := newArgoCD(t, r.Cluster, "argo-unready")
	harness.Must(t, r.Client.AppsV1().Deployments(argo.namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	const name = "argocd-application-controller-0"
	pods := r.Client.CoreV1().Pods(argo.namespace)
	awaitPod := func(mounted bool) {
		t.Helper()
		harness.Eventually(t, fmt.Sprint("the controller's pod to have the mount: ", mounted), func() error {
			pod, err := pods.Get(t.Context(), name, metav1.GetOptions{})
			if err == nil && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == "breakwater-ca-bundle" }) != mounted {
				return errors.New("it is the old one")
			}
			return err
		})
	}
	awaitObserved := func() {
		harness.Eventually(t, "the StatefulSet controller to see the template", func() error {
			set, err := r.Client.AppsV1().StatefulSets(argo.namespace).Get(t.Context(), "argocd-application-controller", metav1.GetOptions{})
			if err == nil && set.Status.ObservedGeneration < set.Generation {
				return errors.New("not yet")
			}
			return err
		})
	}
	bundle := func() error {
		_, err := r.Client.CoreV1().ConfigMaps(argo.namespace).Get(t.Context(), "breakwater-ca-bundle", metav1.GetOptions{})
		return err
	}
	hold := func(finalizers string) {
		_, err := pods.Patch(t.Context(), name, types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"finalizers": %s}}`, finalizers), metav1.PatchOptions{})
		harness.Must(t, err)
	}
	connect := func() {
		succeeds(t, r.Cluster, argo.command("connect", "--skip-check", "--wait=false")...)
		awaitObserved()
		harness.Must(t, pods.Delete(t.Context(), name, metav1.DeleteOptions{}))
		awaitPod(true)
	}
	awaitPod(false)
	connect()

	t.Log("While a pod has the mount, the ConfigMap stays, and disconnect does not claim to be done.")
	hold(`["example.com/hold"]`)
	harness.Eventually(t, "disconnect to wait for the pod", func() error {
		output, err := breakwater(t, r.Cluster, argo.command("disconnect", "--timeout=3s")...)
		if err == nil {
			t.Fatalf("it succeeded:\n%s", output.Stdout)
		}
		if !strings.Contains(err.Error(), "has not restarted yet") {
			return err
		}
		return nil
	})
	harness.Must(t, bundle())
	hold("null")
	succeeds(t, r.Cluster, argo.command("disconnect")...)
	awaitPod(false)

	t.Log("Otherwise it replaces the pod itself.")
	connect()
	wantText(t, succeeds(t, r.Cluster, argo.command("disconnect")...), "Disconnected.")
	awaitPod(false)
	if err := bundle(); !apierrors.IsNotFound(err) {
		t.Errorf("the ConfigMap is still there: %v", err)
	}
}
