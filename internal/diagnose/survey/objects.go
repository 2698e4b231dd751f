package survey

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"breakwater.dev/breakwater/internal/diagnose"
)

func (s *survey) readCRDs(ctx context.Context) error {
	list, err := s.crds.CustomResourceDefinitions().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var live []diagnose.CRD
	for i := range list.Items {
		live = append(live, diagnose.SummarizeCRD(&list.Items[i]))
	}
	s.state.CRDs = beneath(s.state.CRDs, live, func(crd diagnose.CRD) diagnose.Object { return crd.Object })
	return nil
}

func (s *survey) readAPIServices(ctx context.Context) error {
	body, err := s.get(ctx, "/apis/apiregistration.k8s.io/v1/apiservices", runtime.ContentTypeJSON)
	if err != nil {
		return err
	}
	var list apiregistrationv1.APIServiceList
	if err := json.Unmarshal(body, &list); err != nil {
		return err
	}
	var live []diagnose.APIService
	for i := range list.Items {
		if api, aggregated := diagnose.SummarizeAPIService(&list.Items[i]); aggregated {
			live = append(live, api)
		}
	}
	s.state.APIServices = beneath(s.state.APIServices, live, func(api diagnose.APIService) diagnose.Object { return api.Object })
	return nil
}

func (s *survey) readWebhooks(ctx context.Context) error {
	var live []diagnose.Webhook
	validating, validatingErr := s.kube.AdmissionregistrationV1().ValidatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if validatingErr == nil {
		for i := range validating.Items {
			live = append(live, diagnose.SummarizeValidating(&validating.Items[i])...)
		}
	}
	mutating, mutatingErr := s.kube.AdmissionregistrationV1().MutatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if mutatingErr == nil {
		for i := range mutating.Items {
			live = append(live, diagnose.SummarizeMutating(&mutating.Items[i])...)
		}
	}
	s.state.Webhooks = beneath(s.state.Webhooks, live, func(w diagnose.Webhook) diagnose.Object { return w.Configuration })
	s.miss(diagnose.InputWebhooks, "validating", validatingErr)
	s.miss(diagnose.InputWebhooks, "mutating", mutatingErr)
	return nil
}

// readServices appends after the planned Services, which therefore win.
func (s *survey) readServices(ctx context.Context) error {
	each(s.state.ReferencedServices(), func(ref diagnose.ServiceRef) {
		s.miss(diagnose.InputServices, ref.Namespace+"/"+ref.Name, s.readService(ctx, ref))
	})
	return nil
}

func (s *survey) readService(ctx context.Context, ref diagnose.ServiceRef) error {
	service, err := s.kube.CoreV1().Services(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	list, err := s.kube.DiscoveryV1().EndpointSlices(ref.Namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + ref.Name})
	if err != nil {
		return err
	}
	var endpoints []*discoveryv1.EndpointSlice
	for i := range list.Items {
		endpoints = append(endpoints, &list.Items[i])
	}
	s.record(func(state *diagnose.State) {
		state.Services = append(state.Services, diagnose.SummarizeService(service, endpoints))
	})
	return nil
}

// readWebhookHomes reads what selectors are matched against: the namespaces that
// fail-closed webhooks run in, and the workloads there.
func (s *survey) readWebhookHomes(ctx context.Context) error {
	homes := sets.New[string]()
	for _, webhook := range s.state.Webhooks {
		if service := webhook.Target.Service; service != nil && webhook.FailsClosed {
			homes.Insert(service.Namespace)
		}
	}
	each(sets.List(homes), func(name string) {
		namespace, err := s.kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			if !apierrors.IsNotFound(err) {
				s.miss(diagnose.InputNamespaces, name, err)
			}
			return
		}
		// A failure here is no gap in itself: the rule says so if it needed a template.
		workloads, _ := s.workloadsIn(ctx, name)
		s.record(func(state *diagnose.State) {
			// Live labels come first, so that a planned Namespace's are laid over them.
			state.Namespaces = slices.Insert(slices.Clone(state.Namespaces), 0,
				diagnose.Namespace{Object: diagnose.Object{Kind: "Namespace", Name: name}, Labels: namespace.Labels})
			state.Workloads = append(state.Workloads, slices.DeleteFunc(workloads, s.replacedByPlan)...)
		})
	})
	return nil
}

func (s *survey) replacedByPlan(live diagnose.Workload) bool {
	return s.Planned != nil && slices.ContainsFunc(s.Planned.Workloads, func(planned diagnose.Workload) bool {
		p, l := planned.Object, live.Object
		return p.Kind == l.Kind && p.Name == l.Name && (p.Namespace == "" || p.Namespace == l.Namespace)
	})
}

func (s *survey) workloadsIn(ctx context.Context, namespace string) ([]diagnose.Workload, error) {
	apps := s.kube.AppsV1()
	deployments, deploymentsErr := apps.Deployments(namespace).List(ctx, metav1.ListOptions{})
	statefulSets, statefulSetsErr := apps.StatefulSets(namespace).List(ctx, metav1.ListOptions{})
	daemonSets, daemonSetsErr := apps.DaemonSets(namespace).List(ctx, metav1.ListOptions{})
	if err := errors.Join(deploymentsErr, statefulSetsErr, daemonSetsErr); err != nil {
		return nil, err
	}
	var workloads []diagnose.Workload
	add := func(kind, name string, template corev1.PodTemplateSpec) {
		object := diagnose.Object{Group: "apps", Kind: kind, Namespace: namespace, Name: name}
		workloads = append(workloads, diagnose.Workload{Object: object, Template: template})
	}
	for _, item := range deployments.Items {
		add("Deployment", item.Name, item.Spec.Template)
	}
	for _, item := range statefulSets.Items {
		add("StatefulSet", item.Name, item.Spec.Template)
	}
	for _, item := range daemonSets.Items {
		add("DaemonSet", item.Name, item.Spec.Template)
	}
	return workloads, nil
}
