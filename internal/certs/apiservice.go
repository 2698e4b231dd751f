package certs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/klog/v2"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	apiregistrationclient "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/endpoints"
)

const (
	fieldManager = "breakwater"
	// Other groups' kinds of the same name should win over these.
	priority = 100

	// An APIService is looked at often until it is right, and seldom after that.
	pendingInterval = time.Second
	settledInterval = 10 * time.Second
)

// errNotYet marks a reason to wait that needs nobody's help.
var errNotYet = errors.New("not yet")

// Registration creates Breakwater's APIService once the API server could get an
// answer from it, and keeps its caBundle current.
//
// While an APIService is unavailable no namespace can finish deleting, so it
// must not come before the pods, nor outlast them. A process that has seen it
// therefore never creates it again, which makes an uninstall's first step final.
// An installer cannot hold its place with an APIService that has no Service: the
// API server would fetch no OpenAPI for that name until its next restart.
type Registration struct {
	APIServices apiregistrationclient.APIServiceInterface
	Cluster     kubernetes.Interface
	API         schema.GroupVersion
	Service     apiregistrationv1.ServiceReference
	// Owner, if set, names a ClusterRole whose deletion takes the APIService with it.
	Owner string
	// CABundle returns what the API server should trust.
	CABundle func() []byte
	// Probe fails unless this replica serves the API, with a certificate that ca vouches for.
	Probe func(ctx context.Context, ca []byte) error

	seen bool
}

func (r *Registration) name() string { return r.API.Version + "." + r.API.Group }

func (r *Registration) owns(registered *apiregistrationv1.APIService) bool {
	service := registered.Spec.Service
	return service != nil && service.Namespace == r.Service.Namespace && service.Name == r.Service.Name
}

// Run keeps the APIService current until ctx ends, and deletes it as soon as the Service's namespace is being deleted.
func (r *Registration) Run(ctx context.Context) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("apiService", r.name()))
	staying, leave := context.WithCancel(ctx)
	var keeping sync.WaitGroup
	keeping.Go(func() { r.keep(staying) })
	r.awaitNamespaceDeletion(ctx)
	leave()
	keeping.Wait()
	if ctx.Err() == nil {
		r.withdraw(ctx)
	}
}

func (r *Registration) keep(ctx context.Context) {
	log := klog.FromContext(ctx)
	var reported string
	for {
		err := r.sync(ctx)
		waiting := errors.Is(err, errNotYet) || apierrors.IsConflict(err)
		switch {
		case err == nil:
			reported = ""
		case ctx.Err() != nil || err.Error() == reported:
		case waiting:
			reported = err.Error()
			log.Info("Leaving the APIService as it is for now", "cause", err)
		default:
			reported = err.Error()
			log.Error(err, "Cannot keep the APIService current")
		}
		interval := settledInterval
		if waiting {
			interval = pendingInterval
		}
		if !delay.Sleep(ctx, interval) {
			return
		}
	}
}

func (r *Registration) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, settledInterval)
	defer cancel()
	registered, err := r.APIServices.Get(ctx, r.name(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && r.seen:
		return errors.New("it was deleted; a replica registers it again when it starts")
	case apierrors.IsNotFound(err):
		return r.create(ctx)
	case err != nil:
		return err
	}
	r.seen = true

	// Two installations would otherwise take it from each other for ever.
	if !r.owns(registered) {
		return errors.New("it leads to another Service, or to none; if it is left over, delete it and restart a replica")
	}
	if apiequality.Semantic.DeepEqual(registered.Spec.Service, &r.Service) && bytes.Equal(registered.Spec.CABundle, r.CABundle()) {
		return nil
	}
	bundle, err := r.provenBundle(ctx)
	if err != nil {
		return err
	}
	registered.Spec.Service, registered.Spec.CABundle, registered.Spec.InsecureSkipTLSVerify = &r.Service, bundle, false
	if _, err := r.APIServices.Update(ctx, registered, metav1.UpdateOptions{FieldManager: fieldManager}); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Updated the APIService")
	return nil
}

func (r *Registration) provenBundle(ctx context.Context) ([]byte, error) {
	bundle := r.CABundle()
	if err := r.Probe(ctx, bundle); err != nil {
		return nil, fmt.Errorf("the extension API does %w answer: %w", errNotYet, err)
	}
	return bundle, nil
}

func (r *Registration) create(ctx context.Context) error {
	bundle, err := r.provenBundle(ctx)
	if err != nil {
		return err
	}
	if reachable, err := r.serviceIsReachable(ctx); !reachable {
		return cmp.Or(err, fmt.Errorf("the Service does %w have a ready endpoint for the API's port", errNotYet))
	}
	wanted := apiregistrationv1.APIService{
		TypeMeta:   metav1.TypeMeta{APIVersion: apiregistrationv1.SchemeGroupVersion.String(), Kind: "APIService"},
		ObjectMeta: metav1.ObjectMeta{Name: r.name()},
		Spec: apiregistrationv1.APIServiceSpec{
			Group: r.API.Group, Version: r.API.Version, Service: &r.Service, CABundle: bundle,
			GroupPriorityMinimum: priority, VersionPriority: priority,
		},
	}
	if r.Owner != "" {
		owner, err := r.Cluster.RbacV1().ClusterRoles().Get(ctx, r.Owner, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading its owner: %w", err)
		}
		wanted.OwnerReferences = []metav1.OwnerReference{{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRole", Name: owner.Name, UID: owner.UID}}
	}
	body, err := json.Marshal(wanted)
	if err != nil {
		return err
	}
	// Unlike a POST, an apply names its object, so RBAC can allow this one APIService and no other.
	if _, err := r.APIServices.Patch(ctx, r.name(), types.ApplyYAMLPatchType, body, metav1.PatchOptions{FieldManager: fieldManager}); err != nil {
		return err
	}
	r.seen = true
	klog.FromContext(ctx).Info("Registered the APIService")
	return nil
}

// serviceIsReachable reports whether the API server would find a replica behind the Service.
func (r *Registration) serviceIsReachable(ctx context.Context) (bool, error) {
	service, err := r.Cluster.CoreV1().Services(r.Service.Namespace).Get(ctx, r.Service.Name, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return true, nil
	}
	list, err := r.Cluster.DiscoveryV1().EndpointSlices(r.Service.Namespace).List(ctx, endpoints.Of(r.Service.Name))
	if err != nil {
		return false, err
	}
	// In the upgrade that turns the API on, the old replicas are ready and lack its port.
	at := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Port == *r.Service.Port })
	return at >= 0 && slices.ContainsFunc(list.Items, func(slice discoveryv1.EndpointSlice) bool {
		return endpoints.AnyReady(slice) && slices.ContainsFunc(slice.Ports, func(port discoveryv1.EndpointPort) bool {
			return ptr.Deref(port.Name, "") == service.Spec.Ports[at].Name
		})
	}), nil
}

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
