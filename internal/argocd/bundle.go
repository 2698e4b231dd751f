package argocd

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// For its own cluster Argo CD trusts one file, so "connect" mounts a bundle in that file's place.
const (
	// BundleName is the ConfigMap whose ca.crt holds the cluster's CAs and Breakwater's.
	BundleName = "breakwater-ca-bundle"
	// BundleOwnKey holds Breakwater's alone. It is all that Git needs, so no copy of the cluster's can go stale there.
	BundleOwnKey = "breakwater.crt"
	// RootCAName is the ConfigMap in which Kubernetes publishes the cluster's CAs to every namespace.
	RootCAName = "kube-root-ca.crt"

	bundleInterval = 10 * time.Second
)

// KeepBundles keeps the cluster's CAs current in each bundle until ctx ends, so that a rotation
// reaches Argo CD's pods as it reaches any other. ownCA returns Breakwater's.
func KeepBundles(ctx context.Context, client kubernetes.Interface, ownCA func() []byte) {
	logging := rate.Sometimes{Interval: 10 * time.Minute}
	report := func(err error) {
		logging.Do(func() {
			klog.FromContext(ctx).Error(err, "Cannot keep Argo CD's copy of the cluster's CA current; the chart's ClusterRole has the rights", "configMap", BundleName)
		})
	}
	keep := func(object any) {
		// A conflict means that another replica was first.
		if err := keepBundle(ctx, client, object.(*corev1.ConfigMap), ownCA()); err != nil && !apierrors.IsConflict(err) && ctx.Err() == nil {
			report(err)
		}
	}
	// The resync looks at the cluster's CAs. A watch of those would send one copy for each namespace.
	informer := corev1informers.NewFilteredConfigMapInformer(client, metav1.NamespaceAll, bundleInterval, nil,
		func(options *metav1.ListOptions) { options.FieldSelector = "metadata.name=" + BundleName })
	// These two fail only once the informer has started.
	_, _ = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: keep, UpdateFunc: func(_, object any) { keep(object) }})
	_ = informer.SetWatchErrorHandler(func(_ *toolscache.Reflector, err error) {
		// An outage of the API server is reported elsewhere.
		if apierrors.IsForbidden(err) {
			report(err)
		}
	})
	informer.RunWithContext(ctx)
}

func keepBundle(ctx context.Context, client kubernetes.Interface, bundle *corev1.ConfigMap, ownCA []byte) error {
	ctx, cancel := context.WithTimeout(ctx, bundleInterval)
	defer cancel()
	configMaps := client.CoreV1().ConfigMaps(bundle.Namespace)
	root, err := configMaps.Get(ctx, RootCAName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	wanted := currentBundle(bundle.Data, root.Data[corev1.ServiceAccountRootCAKey], ownCA)
	if wanted == bundle.Data[corev1.ServiceAccountRootCAKey] {
		return nil
	}
	bundle = bundle.DeepCopy()
	bundle.Data[corev1.ServiceAccountRootCAKey] = wanted
	if _, err = configMaps.Update(ctx, bundle, metav1.UpdateOptions{FieldManager: "breakwater"}); err == nil {
		klog.FromContext(ctx).Info("Put the cluster's CA in Argo CD's bundle", "configMap", klog.KObj(bundle))
	}
	return err
}

// currentBundle returns what a bundle's ca.crt should be. If it cannot tell, that is what it is now.
func currentBundle(data map[string]string, clusterCAs string, ownCA []byte) string {
	bundle, ours := data[corev1.ServiceAccountRootCAKey], data[BundleOwnKey]
	// Version 0.1 wrote ca.crt alone.
	if ours == "" {
		for _, ca := range pemCertificate.FindAllString(bundle, -1) {
			if (Breakwater{CA: ownCA}).owns(ca) {
				ours += ca
			}
		}
	}
	if ours == "" || clusterCAs == "" {
		return bundle
	}
	return WithCA(clusterCAs, ours)
}
