package certs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	apiregistrationclient "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"
	"k8s.io/utils/ptr"
)

const (
	fieldManager = "breakwater"

	// An APIService is looked at often until it is right, and seldom after that.
	pendingInterval = time.Second
	settledInterval = 10 * time.Second
)

var (
	errNoAnswer   = errors.New("the extension API does not answer yet")
	errNoEndpoint = errors.New("the Service has no ready endpoint")
)

// Registration points an APIService at Breakwater and keeps its caBundle current.
//
// The installer creates the APIService with no Service. In that state it is
// available and holds up nothing, however long the pods take to start. Since
// Registration never creates it, deleting it is final, and an uninstall needs
// neither a hook nor a running Breakwater.
type Registration struct {
	APIServices apiregistrationclient.APIServiceInterface
	Cluster     kubernetes.Interface
	Name        string
	Service     apiregistrationv1.ServiceReference
	// CABundle returns what the API server should trust.
	CABundle func() []byte
	// Probe fails unless this replica serves the API, with a certificate that ca vouches for.
	Probe func(ctx context.Context, ca []byte) error
}

// Run keeps the APIService current until ctx ends.
func (r Registration) Run(ctx context.Context) {
	log := klog.FromContext(ctx).WithValues("apiService", r.Name)
	var reported string
	for {
		interval := settledInterval
		pending, err := r.sync(ctx)
		if pending {
			interval = pendingInterval
		}
		if err == nil {
			reported = ""
		} else if ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			if errors.Is(err, errNoAnswer) || errors.Is(err, errNoEndpoint) {
				log.Info("Leaving the APIService as it is for now", "cause", err)
			} else {
				log.Error(err, "Cannot keep the APIService current")
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}

func (r Registration) sync(ctx context.Context) (pending bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, settledInterval)
	defer cancel()
	registered, err := r.APIServices.Get(ctx, r.Name, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	bundle := r.CABundle()
	pointsHere := apiequality.Semantic.DeepEqual(registered.Spec.Service, &r.Service)
	switch {
	case pointsHere && bytes.Equal(registered.Spec.CABundle, bundle):
		return false, nil
	case registered.Spec.Service != nil && (registered.Spec.Service.Namespace != r.Service.Namespace || registered.Spec.Service.Name != r.Service.Name):
		// Two installations would otherwise take it from each other for ever.
		return false, fmt.Errorf("it belongs to the Service %s/%s", registered.Spec.Service.Namespace, registered.Spec.Service.Name)
	case len(bundle) == 0:
		return true, nil
	}
	if err := r.Probe(ctx, bundle); err != nil {
		return true, fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	if !pointsHere {
		if reachable, err := r.serviceIsReachable(ctx); !reachable {
			return true, cmp.Or(err, errNoEndpoint)
		}
	}
	registered.Spec.Service, registered.Spec.CABundle, registered.Spec.InsecureSkipTLSVerify = &r.Service, bundle, false
	_, err = r.APIServices.Update(ctx, registered, metav1.UpdateOptions{FieldManager: fieldManager})
	if apierrors.IsConflict(err) {
		return true, nil
	}
	if err == nil {
		klog.FromContext(ctx).Info("Updated the APIService", "name", r.Name)
	}
	return false, err
}

// serviceIsReachable reports whether the API server would find a replica behind the Service.
func (r Registration) serviceIsReachable(ctx context.Context) (bool, error) {
	service, err := r.Cluster.CoreV1().Services(r.Service.Namespace).Get(ctx, r.Service.Name, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return true, nil
	}
	slices, err := r.Cluster.DiscoveryV1().EndpointSlices(r.Service.Namespace).List(ctx,
		metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + r.Service.Name})
	if err != nil {
		return false, err
	}
	for _, slice := range slices.Items {
		for _, endpoint := range slice.Endpoints {
			if ptr.Deref(endpoint.Conditions.Ready, true) {
				return true, nil
			}
		}
	}
	return false, nil
}
