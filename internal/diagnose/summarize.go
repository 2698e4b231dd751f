package diagnose

import (
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/internal/endpoints"
)

// Manifests have not been through the API server, so the functions in this file
// apply its defaults.
const defaultServicePort = 443

// automanagedLabel marks the APIServices that the API server creates and deletes itself.
const automanagedLabel = "kube-aggregator.kubernetes.io/automanaged"

// SummarizeCRD keeps what the rules need of a CRD.
func SummarizeCRD(crd *apiextensionsv1.CustomResourceDefinition) CRD {
	summary := CRD{
		Object:         Object{Group: apiextensionsv1.GroupName, Kind: "CustomResourceDefinition", Name: crd.Name, Owner: OwnerOf(crd)},
		Group:          crd.Spec.Group,
		Kind:           crd.Spec.Names.Kind,
		Plural:         crd.Spec.Names.Plural,
		StoredVersions: crd.Status.StoredVersions,
	}
	for _, version := range crd.Spec.Versions {
		summary.Versions = append(summary.Versions, CRDVersion{
			Name: version.Name, Served: version.Served, Storage: version.Storage, SchemaBytes: version.Schema.Size(),
		})
	}
	if crd.DeletionTimestamp != nil {
		summary.Deletion = &Deletion{Since: crd.DeletionTimestamp.Time, Finalizers: crd.Finalizers}
	}
	for _, condition := range crd.Status.Conditions {
		if condition.Type == apiextensionsv1.Terminating && summary.Deletion != nil {
			summary.Deletion.Progress = condition.Message
		}
		if condition.Type == apiextensionsv1.Established && condition.Status == apiextensionsv1.ConditionTrue {
			summary.Established = condition.LastTransitionTime.Time
		}
	}
	if c := crd.Spec.Conversion; c != nil && c.Strategy == apiextensionsv1.WebhookConverter && c.Webhook != nil && c.Webhook.ClientConfig != nil {
		config := c.Webhook.ClientConfig
		summary.Conversion = &Target{CABundle: config.CABundle, Injected: asksForInjection(crd.Annotations), Changed: lastWritten(crd)}
		if service := config.Service; service != nil {
			summary.Conversion.Service = &ServiceRef{service.Namespace, service.Name, ptr.Deref(service.Port, defaultServicePort)}
		}
	}
	return summary
}

// AddAPIService keeps what the rules need of an APIService. file is empty unless it comes from a manifest.
func (s *State) AddAPIService(api *apiregistrationv1.APIService, file string) {
	service := api.Spec.Service
	if service == nil && api.Labels[automanagedLabel] != "" {
		return
	}
	summary := APIService{
		Object:       Object{Group: apiregistrationv1.GroupName, Kind: "APIService", Name: api.Name, File: file, Owner: OwnerOf(api)},
		GroupVersion: schema.GroupVersion{Group: api.Spec.Group, Version: api.Spec.Version},
	}
	if service == nil {
		s.LocalAPIServices = append(s.LocalAPIServices, summary)
		return
	}
	summary.Service = ServiceRef{service.Namespace, service.Name, ptr.Deref(service.Port, defaultServicePort)}
	for _, condition := range api.Status.Conditions {
		if condition.Type == apiregistrationv1.Available && condition.Status != apiregistrationv1.ConditionTrue {
			summary.Unavailable = condition.Reason + ": " + condition.Message
			summary.Since = condition.LastTransitionTime.Time
		}
	}
	s.APIServices = append(s.APIServices, summary)
}

// SummarizeValidating returns the webhooks of a configuration.
func SummarizeValidating(config *admissionv1.ValidatingWebhookConfiguration) []Webhook {
	var webhooks []Webhook
	for _, w := range config.Webhooks {
		webhooks = append(webhooks, summarizeWebhook("ValidatingWebhookConfiguration", config, w))
	}
	return webhooks
}

// SummarizeMutating returns the webhooks of a configuration.
func SummarizeMutating(config *admissionv1.MutatingWebhookConfiguration) []Webhook {
	var webhooks []Webhook
	for _, w := range config.Webhooks {
		webhooks = append(webhooks, summarizeWebhook("MutatingWebhookConfiguration", config, admissionv1.ValidatingWebhook{
			Name: w.Name, ClientConfig: w.ClientConfig, FailurePolicy: w.FailurePolicy, Rules: w.Rules,
			NamespaceSelector: w.NamespaceSelector, ObjectSelector: w.ObjectSelector, MatchConditions: w.MatchConditions,
		}))
	}
	return webhooks
}

func summarizeWebhook(kind string, config metav1.Object, w admissionv1.ValidatingWebhook) Webhook {
	webhook := Webhook{
		Configuration: Object{Group: admissionv1.GroupName, Kind: kind, Name: config.GetName(), Owner: OwnerOf(config)},
		Name:          w.Name,
		Target:        Target{CABundle: w.ClientConfig.CABundle, Injected: asksForInjection(config.GetAnnotations()), Changed: lastWritten(config)},
		FailsClosed:   ptr.Deref(w.FailurePolicy, admissionv1.Fail) == admissionv1.Fail,
		Match: WebhookMatch{
			Rules: w.Rules, NamespaceSelector: w.NamespaceSelector, ObjectSelector: w.ObjectSelector, MatchConditions: w.MatchConditions,
		},
	}
	if service := w.ClientConfig.Service; service != nil {
		webhook.Target.Service = &ServiceRef{service.Namespace, service.Name, ptr.Deref(service.Port, defaultServicePort)}
	}
	return webhook
}

func asksForInjection(annotations map[string]string) bool {
	for key := range annotations {
		// These cover cert-manager under its old and new names, OpenShift, and injectors that copy them.
		if strings.Contains(key, "/inject-ca") || strings.HasSuffix(key, "/inject-apiserver-ca") {
			return true
		}
	}
	return false
}

// SummarizeService keeps what the rules need of a Service and its EndpointSlices.
func SummarizeService(service *corev1.Service, endpointSlices ...discoveryv1.EndpointSlice) Service {
	summary := Service{
		Object:   Object{Kind: "Service", Namespace: service.Namespace, Name: service.Name},
		Selector: labels.Set(service.Spec.Selector).String(),
		Ready:    endpoints.AnyReady(endpointSlices...),
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		summary.ExternalName = service.Spec.ExternalName
	}
	for _, port := range service.Spec.Ports {
		summary.Ports = append(summary.Ports, port.Port)
	}
	return summary
}

// SummarizeWorkload keeps what the rules need of a Deployment, a StatefulSet or a DaemonSet.
func SummarizeWorkload(object Object, template *corev1.PodTemplateSpec) Workload {
	encoded, _ := template.Marshal() // Generated code, which has no failing case for this type.
	return Workload{Object: object, template: encoded}
}

// SummarizeHook returns false unless the annotations make the object a hook.
// It copies only the few that matter: another may hold a Secret's data.
func SummarizeHook(object Object, annotations map[string]string) (Hook, bool) {
	if annotations[helmHook] == "" && annotations[argoHook] == "" {
		return Hook{}, false
	}
	hook := Hook{Object: object, Annotations: map[string]string{}}
	for _, key := range []string{helmHook, helmDeletePolicy, helmResourcePolicy, argoHook, argoDeletePolicy} {
		if value, ok := annotations[key]; ok {
			hook.Annotations[key] = value
		}
	}
	return hook, true
}

// ReferencedServices returns the Services that the API server calls, which are
// the only ones that a State needs. Their ports are left zero.
func (s *State) ReferencedServices() []ServiceRef {
	refs := sets.New[ServiceRef]()
	add := func(ref *ServiceRef) {
		if ref != nil {
			refs.Insert(ServiceRef{Namespace: ref.Namespace, Name: ref.Name})
		}
	}
	for _, api := range s.APIServices {
		add(&api.Service)
	}
	for _, webhook := range s.Webhooks {
		add(webhook.Target.Service)
	}
	for _, crd := range s.CRDs {
		if crd.Conversion != nil {
			add(crd.Conversion.Service)
		}
	}
	return refs.UnsortedList()
}

// PodNamespaces returns the namespaces whose pods the rules put before webhooks:
// those that fail-closed webhooks on pods run in, and kube-system.
func (s *State) PodNamespaces() []string {
	names := sets.New[string]()
	for _, webhook := range s.Webhooks {
		if !webhook.guardsPods() {
			continue
		}
		names.Insert(metav1.NamespaceSystem)
		if service := webhook.Target.Service; service != nil {
			names.Insert(service.Namespace)
		}
	}
	return sets.List(names)
}

func lastWritten(object metav1.Object) (last time.Time) {
	for _, entry := range object.GetManagedFields() {
		if entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	return last
}
