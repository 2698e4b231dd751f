package diagnose

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/utils/ptr"
)

// Manifests have not been through the API server, so the functions in this file
// apply its defaults.
const defaultServicePort = 443

// SummarizeCRD keeps what the rules need of a CRD.
func SummarizeCRD(crd *apiextensionsv1.CustomResourceDefinition) CRD {
	summary := CRD{
		Object:         Object{Group: apiextensionsv1.GroupName, Kind: "CustomResourceDefinition", Name: crd.Name},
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
	for _, condition := range crd.Status.Conditions {
		if condition.Type == apiextensionsv1.Established && condition.Status == apiextensionsv1.ConditionTrue {
			summary.Established = condition.LastTransitionTime.Time
		}
	}
	if c := crd.Spec.Conversion; c != nil && c.Strategy == apiextensionsv1.WebhookConverter && c.Webhook != nil && c.Webhook.ClientConfig != nil {
		config := c.Webhook.ClientConfig
		summary.Conversion = &Target{CABundle: config.CABundle, Injected: asksForInjection(crd.Annotations)}
		if service := config.Service; service != nil {
			summary.Conversion.Service = &ServiceRef{service.Namespace, service.Name, ptr.Deref(service.Port, defaultServicePort)}
		}
	}
	return summary
}

// SummarizeAPIService keeps what the rules need of an APIService. It returns
// false for a local one.
func SummarizeAPIService(api *apiregistrationv1.APIService) (APIService, bool) {
	service := api.Spec.Service
	if service == nil {
		return APIService{}, false
	}
	summary := APIService{
		Object:       Object{Group: apiregistrationv1.GroupName, Kind: "APIService", Name: api.Name},
		GroupVersion: schema.GroupVersion{Group: api.Spec.Group, Version: api.Spec.Version},
		Service:      ServiceRef{service.Namespace, service.Name, ptr.Deref(service.Port, defaultServicePort)},
	}
	for _, condition := range api.Status.Conditions {
		if condition.Type == apiregistrationv1.Available && condition.Status != apiregistrationv1.ConditionTrue {
			summary.Unavailable = condition.Reason + ": " + condition.Message
			summary.Since = condition.LastTransitionTime.Time
		}
	}
	return summary, true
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
		Configuration: Object{Group: admissionv1.GroupName, Kind: kind, Name: config.GetName()},
		Name:          w.Name,
		Target:        Target{CABundle: w.ClientConfig.CABundle, Injected: asksForInjection(config.GetAnnotations())},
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
		if strings.HasPrefix(key, "cert-manager.io/inject-") || key == "service.beta.openshift.io/inject-cabundle" {
			return true
		}
	}
	return false
}

// SummarizeService keeps what the rules need of a Service and its EndpointSlices.
func SummarizeService(service *corev1.Service, endpoints []*discoveryv1.EndpointSlice) Service {
	summary := Service{
		Object:   Object{Kind: "Service", Namespace: service.Namespace, Name: service.Name},
		Selector: service.Spec.Selector,
		Ready:    slices.ContainsFunc(endpoints, HasReadyEndpoint),
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		summary.ExternalName = service.Spec.ExternalName
	}
	for _, port := range service.Spec.Ports {
		summary.Ports = append(summary.Ports, port.Port)
	}
	return summary
}

// HasReadyEndpoint counts an endpoint that does not say as ready, as kube-proxy does.
func HasReadyEndpoint(slice *discoveryv1.EndpointSlice) bool {
	return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return ptr.Deref(e.Conditions.Ready, true) })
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
