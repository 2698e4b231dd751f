package manifest

import (
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"breakwater.dev/breakwater/internal/diagnose"
)

// Planned summarises the objects that the rules look at. It sets no coverage:
// that depends on whether a cluster is read too.
func (s *Set) Planned() (*diagnose.State, error) {
	state := &diagnose.State{}
	for _, o := range s.distinct() {
		if hook, ok := diagnose.SummarizeHook(o.Object, o.annotations); ok {
			state.Hooks = append(state.Hooks, hook)
		}
		if err := o.addTo(state); err != nil {
			return nil, err
		}
	}
	return state, nil
}

type workload struct {
	Spec struct {
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
}

func (o object) addTo(state *diagnose.State) error {
	addWebhooks := func(webhooks []diagnose.Webhook) {
		for _, webhook := range webhooks {
			webhook.Configuration.File = o.File
			state.Webhooks = append(state.Webhooks, webhook)
		}
	}
	switch o.Group + "/" + o.Kind {
	case "apiextensions.k8s.io/CustomResourceDefinition":
		return decode(o, func(crd *apiextensionsv1.CustomResourceDefinition) {
			summary := diagnose.SummarizeCRD(crd)
			summary.Object.File = o.File
			state.CRDs = append(state.CRDs, summary)
		})
	case "apiregistration.k8s.io/APIService":
		return decode(o, func(api *apiregistrationv1.APIService) {
			if summary, aggregated := diagnose.SummarizeAPIService(api); aggregated {
				summary.Object.File = o.File
				state.APIServices = append(state.APIServices, summary)
			}
		})
	case "admissionregistration.k8s.io/ValidatingWebhookConfiguration":
		return decode(o, func(c *admissionv1.ValidatingWebhookConfiguration) { addWebhooks(diagnose.SummarizeValidating(c)) })
	case "admissionregistration.k8s.io/MutatingWebhookConfiguration":
		return decode(o, func(c *admissionv1.MutatingWebhookConfiguration) { addWebhooks(diagnose.SummarizeMutating(c)) })
	case "/Service":
		return decode(o, func(service *corev1.Service) {
			summary := diagnose.SummarizeService(service, nil)
			summary.Object.File = o.File
			state.Services = append(state.Services, summary)
		})
	case "/Namespace":
		return decode(o, func(namespace *corev1.Namespace) {
			state.Namespaces = append(state.Namespaces, diagnose.Namespace{Object: o.Object, Labels: namespace.Labels})
		})
	case "apps/Deployment", "apps/StatefulSet", "apps/DaemonSet":
		return decode(o, func(w *workload) {
			state.Workloads = append(state.Workloads, diagnose.Workload{Object: o.Object, Template: w.Spec.Template})
		})
	}
	return nil
}

func decode[T any](o object, use func(*T)) error {
	// The beta versions had other fields and defaults, and would be misread.
	if o.version != "v1" {
		return fmt.Errorf("%s: %s is %s, which Kubernetes does not serve; use v1", o.File, o.Object, o.version)
	}
	var typed T
	if err := kjson.Unmarshal(o.json, &typed); err != nil {
		return fmt.Errorf("%s: %s: %s", o.File, o.Object, decodeProblem(err))
	}
	use(&typed)
	return nil
}
