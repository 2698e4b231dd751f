package discovery

import (
	"cmp"
	"context"
	"slices"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/source"
)

// webhooks knows which CRDs convert through a Service that has no endpoints. It
// polls those few Services, which costs less than watching all of a cluster's.
type webhooks struct {
	cluster      *cluster.Cluster
	logForbidden sync.Once
	down         map[types.NamespacedName]bool

	mu         sync.RWMutex
	failures   []failure
	generation uint64
}

func (w *webhooks) failing() ([]failure, uint64) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return w.failures, w.generation
}

func (w *webhooks) refresh(ctx context.Context) {
	down := map[types.NamespacedName]bool{}
	var failures []failure
	for _, crd := range w.cluster.CRDs.List() {
		service, found := conversionService(crd)
		if !found {
			continue
		}
		if _, asked := down[service]; !asked {
			down[service] = w.isDown(ctx, service)
		}
		for _, version := range crd.Spec.Versions {
			gv := schema.GroupVersion{Group: crd.Spec.Group, Version: version.Name}
			if down[service] && version.Served && version.Name != onlyStoredVersion(crd) && w.cluster.Origin(gv) == source.CRD {
				failures = append(failures, failure{
					resource: gv.WithResource(crd.Spec.Names.Plural), cause: source.ConversionWebhook,
					detail: "its conversion webhook's Service " + service.String() + " has no ready endpoint",
				})
			}
		}
	}
	w.down = down
	slices.SortFunc(failures, func(a, b failure) int { return cmp.Compare(a.resource.String(), b.resource.String()) })

	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Equal(failures, w.failures) {
		w.failures = failures
		w.generation++
	}
}

func (w *webhooks) isDown(ctx context.Context, service types.NamespacedName) bool {
	down, err := w.cluster.ServiceDown(ctx, service)
	if apierrors.IsForbidden(err) {
		w.logForbidden.Do(func() {
			klog.FromContext(ctx).Info("Dead conversion webhooks are noticed only when a list fails: to notice them sooner, let Breakwater's account list endpointslices.discovery.k8s.io and get services")
		})
	}
	if err != nil {
		return w.down[service]
	}
	return down
}

func convertsByWebhook(crd *cluster.CRD) bool {
	return crd.Spec.Conversion != nil && crd.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
}

func conversionService(crd *cluster.CRD) (types.NamespacedName, bool) {
	if !convertsByWebhook(crd) {
		return types.NamespacedName{}, false
	}
	webhook := crd.Spec.Conversion.Webhook
	if webhook == nil || webhook.ClientConfig == nil || webhook.ClientConfig.Service == nil {
		return types.NamespacedName{}, false
	}
	return types.NamespacedName{Namespace: webhook.ClientConfig.Service.Namespace, Name: webhook.ClientConfig.Service.Name}, true
}
