package survey

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/endpoints"
)

func (s *survey) readCRDs(ctx context.Context) error {
	var live []diagnose.CRD
	// A CRD can take megabytes once it is decoded, and only its summary is kept.
	for options := (metav1.ListOptions{Limit: 50}); ; {
		list, err := s.crds.CustomResourceDefinitions().List(ctx, options)
		if err != nil {
			return err
		}
		for i := range list.Items {
			live = append(live, diagnose.SummarizeCRD(&list.Items[i]))
		}
		if options.Continue = list.Continue; options.Continue == "" {
			break
		}
	}
	each(live, func(crd diagnose.CRD) { s.readRemaining(ctx, crd) })
	s.state.Plan.Upgrades = upgradesOf(live, s.state.CRDs)
	s.state.CRDs = addLive(s.state.CRDs, live, func(crd diagnose.CRD) diagnose.Object { return crd.Object })
	return nil
}

// readRemaining names some of the objects that a CRD's deletion waits for. If
// they cannot be read, the finding still has the command that shows them.
func (s *survey) readRemaining(ctx context.Context, crd diagnose.CRD) {
	served := crd.Served()
	if crd.Deletion == nil || len(served) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, pagePatience/2)
	defer cancel()
	const enough = 10
	list, err := s.names.Resource(schema.GroupVersionResource{Group: crd.Group, Version: served[0], Resource: crd.Plural}).List(ctx, metav1.ListOptions{Limit: enough})
	if err != nil {
		return
	}
	for _, item := range list.Items {
		if len(item.Finalizers) > 0 {
			object := diagnose.Object{Group: crd.Group, Kind: crd.Kind, Resource: crd.Plural, Namespace: item.Namespace, Name: item.Name, Owner: diagnose.OwnerOf(&item)}
			crd.Deletion.Remaining = append(crd.Deletion.Remaining, diagnose.RemainingObject{Object: object, Finalizers: item.Finalizers})
		}
	}
}

func (s *survey) readAPIServices(ctx context.Context) error {
	var list apiregistrationv1.APIServiceList
	if err := s.getJSON(ctx, "/apis/apiregistration.k8s.io/v1/apiservices", runtime.ContentTypeJSON, &list); err != nil {
		return err
	}
	var live diagnose.State
	for i := range list.Items {
		live.AddAPIService(&list.Items[i], "")
	}
	s.state.LocalAPIServices = live.LocalAPIServices
	s.state.APIServices = addLive(s.state.APIServices, live.APIServices, func(api diagnose.APIService) diagnose.Object { return api.Object })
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
	s.state.Webhooks = addLive(s.state.Webhooks, live, func(w diagnose.Webhook) diagnose.Object { return w.Configuration })
	s.miss(diagnose.InputWebhooks, "validating", validatingErr)
	s.miss(diagnose.InputWebhooks, "mutating", mutatingErr)
	return nil
}

// readServices appends after the planned Services, which therefore win.
func (s *survey) readServices(ctx context.Context) error {
	each(s.state.ReferencedServices(), func(ref diagnose.ServiceRef) {
		service, err := ReadService(ctx, s.kube, ref)
		s.miss(diagnose.InputServices, ref.Namespace+"/"+ref.Name, err)
		if service != nil {
			s.record(func(state *diagnose.State) { state.Services = append(state.Services, *service) })
		}
	})
	return nil
}

// ReadService reads one Service and its endpoints. It returns nil if there is no such Service.
func ReadService(ctx context.Context, client kubernetes.Interface, ref diagnose.ServiceRef) (*diagnose.Service, error) {
	service, err := client.CoreV1().Services(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	list, err := client.DiscoveryV1().EndpointSlices(ref.Namespace).List(ctx, endpoints.Of(ref.Name))
	if err != nil {
		return nil, err
	}
	summary := diagnose.SummarizeService(service, list.Items...)
	return &summary, nil
}

// readPodNamespaces reads what webhooks' selectors are matched against: some namespaces, and the workloads there.
func (s *survey) readPodNamespaces(ctx context.Context) error {
	each(s.state.PodNamespaces(), func(name string) {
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
		workloads = append(workloads, diagnose.SummarizeWorkload(object, &template))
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
