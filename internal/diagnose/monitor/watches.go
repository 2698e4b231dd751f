package monitor

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/endpoints"
)

// Watches follows webhook configurations, and the Services and namespaces that
// the API server calls out to.
type Watches struct {
	// shared belongs to the caller. own is apart because its objects are trimmed.
	shared, own informers.SharedInformerFactory
	inputs      []*watchedInput
	// lookups takes the place of own if Services and namespaces are read one by one.
	lookups *lookups
}

// watchedInput is an informer that an input depends on.
type watchedInput struct {
	input    diagnose.Input
	informer toolscache.SharedIndexInformer
	failure  atomic.Pointer[watchFailure]
}

type watchFailure struct {
	err error
	at  time.Time
	// version is how far the informer had come. It moves again once a list succeeds.
	version string
}

// failureLife is longer than the longest pause between an informer's tries.
const failureLife = 90 * time.Second

// gap says why the informer's cache cannot be relied on, or is empty.
func (f *watchedInput) gap() string {
	failure, synced := f.failure.Load(), f.informer.HasSynced()
	switch {
	case failure != nil && (!synced || time.Since(failure.at) < failureLife && failure.version == f.informer.LastSyncResourceVersion()):
		return failure.err.Error()
	case !synced:
		return "not read yet"
	}
	return ""
}

// NewWatches adds the webhook configurations to shared, which the caller starts. With lookUp
// those are the only watches, and Services and namespaces are read one by one.
func NewWatches(client kubernetes.Interface, shared informers.SharedInformerFactory, lookUp bool) (*Watches, error) {
	w := &Watches{shared: shared, inputs: []*watchedInput{
		{input: diagnose.InputWebhooks, informer: shared.Admissionregistration().V1().ValidatingWebhookConfigurations().Informer()},
		{input: diagnose.InputWebhooks, informer: shared.Admissionregistration().V1().MutatingWebhookConfigurations().Informer()},
	}}
	if lookUp {
		w.lookups = newLookups(client)
	} else {
		w.own = informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(trim))
		w.inputs = append(w.inputs,
			&watchedInput{input: diagnose.InputServices, informer: w.own.Core().V1().Services().Informer()},
			&watchedInput{input: diagnose.InputServices, informer: w.own.Discovery().V1().EndpointSlices().Informer()},
			&watchedInput{input: diagnose.InputNamespaces, informer: w.own.Core().V1().Namespaces().Informer()})
	}
	for _, f := range w.inputs {
		if err := f.informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *toolscache.Reflector, err error) {
			// Once in the log is enough: the gap stays on show.
			if f.failure.Swap(&watchFailure{err, time.Now(), reflector.LastSyncResourceVersion()}) == nil {
				klog.FromContext(ctx).Error(err, "Cannot watch an input of the rules", "input", f.input)
			}
		}); err != nil {
			return nil, err
		}
	}
	return w, nil
}

// Run watches until ctx ends.
func (w *Watches) Run(ctx context.Context) {
	if w.lookups != nil {
		w.lookups.run(ctx)
		return
	}
	w.own.Start(ctx.Done())
	<-ctx.Done()
	w.own.Shutdown()
}

// trim keeps what the rules read. A cluster may have tens of thousands of each.
func trim(object any) (any, error) {
	identity := func(meta metav1.ObjectMeta) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, ResourceVersion: meta.ResourceVersion}
	}
	switch o := object.(type) {
	case *corev1.Service:
		return &corev1.Service{ObjectMeta: identity(o.ObjectMeta), Spec: corev1.ServiceSpec{
			Type: o.Spec.Type, ExternalName: o.Spec.ExternalName, Selector: o.Spec.Selector, Ports: o.Spec.Ports,
		}}, nil
	case *corev1.Namespace:
		kept := &corev1.Namespace{ObjectMeta: identity(o.ObjectMeta)}
		kept.Labels = o.Labels
		return kept, nil
	case *discoveryv1.EndpointSlice:
		kept := &discoveryv1.EndpointSlice{ObjectMeta: identity(o.ObjectMeta)}
		kept.Labels = map[string]string{discoveryv1.LabelServiceName: o.Labels[discoveryv1.LabelServiceName]}
		if endpoints.AnyReady(*o) {
			kept.Endpoints = []discoveryv1.Endpoint{{}}
		}
		return kept, nil
	}
	return object, nil
}

// Fill adds what it watches to a State that already has its CRDs, its APIServices and what the guards saw.
func (w *Watches) Fill(state *diagnose.State) {
	for _, f := range w.inputs {
		state.Coverage.Read(f.input)
		if reason := f.gap(); reason != "" {
			state.Coverage.Miss(f.input, reason)
		}
	}
	// A lister reads memory, and fails only for a name that is not there.
	validating, _ := w.shared.Admissionregistration().V1().ValidatingWebhookConfigurations().Lister().List(labels.Everything())
	for _, config := range validating {
		state.Webhooks = append(state.Webhooks, diagnose.SummarizeValidating(config)...)
	}
	mutating, _ := w.shared.Admissionregistration().V1().MutatingWebhookConfigurations().Lister().List(labels.Everything())
	for _, config := range mutating {
		state.Webhooks = append(state.Webhooks, diagnose.SummarizeMutating(config)...)
	}
	if w.lookups != nil {
		w.lookups.fill(state)
		return
	}
	for _, name := range state.PodNamespaces() {
		if namespace, err := w.own.Core().V1().Namespaces().Lister().Get(name); err == nil {
			state.Namespaces = append(state.Namespaces, summarizeNamespace(namespace))
		}
	}
	// A Service whose endpoints are still unread would look dead.
	if !state.Coverage.Complete(diagnose.InputServices) {
		return
	}
	for _, ref := range state.ReferencedServices() {
		service, err := w.own.Core().V1().Services().Lister().Services(ref.Namespace).Get(ref.Name)
		if err != nil {
			continue
		}
		cached, _ := w.own.Discovery().V1().EndpointSlices().Lister().EndpointSlices(ref.Namespace).List(labels.SelectorFromValidatedSet(labels.Set{discoveryv1.LabelServiceName: ref.Name}))
		var endpointSlices []discoveryv1.EndpointSlice
		for _, slice := range cached {
			endpointSlices = append(endpointSlices, *slice)
		}
		state.Services = append(state.Services, diagnose.SummarizeService(service, endpointSlices...))
	}
}

func summarizeNamespace(namespace *corev1.Namespace) diagnose.Namespace {
	return diagnose.Namespace{Object: diagnose.Object{Kind: "Namespace", Name: namespace.Name}, Labels: namespace.Labels}
}
