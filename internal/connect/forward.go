package connect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/internal/endpoints"
)

// ErrNoReadyPod follows the name of a Service.
var ErrNoReadyPod = errors.New("has no ready pod yet")

// PodPort is a port of one pod.
type PodPort struct {
	pod  types.NamespacedName
	port int32
}

// ReadyPods returns at least one pod behind the Service's proxy port.
func (a Agent) ReadyPods(ctx context.Context, service types.NamespacedName) ([]PodPort, error) {
	list, err := a.Client.DiscoveryV1().EndpointSlices(service.Namespace).List(ctx, endpoints.Of(service.Name))
	if err != nil {
		return nil, err
	}
	var pods []PodPort
	for _, slice := range list.Items {
		at := slices.IndexFunc(slice.Ports, func(port discoveryv1.EndpointPort) bool {
			return ptr.Deref(port.Name, "") == proxyPortName && port.Port != nil
		})
		for _, endpoint := range slice.Endpoints {
			if at >= 0 && endpoint.TargetRef != nil && endpoints.Ready(endpoint) {
				pods = append(pods, PodPort{types.NamespacedName{Namespace: service.Namespace, Name: endpoint.TargetRef.Name}, *slice.Ports[at].Port})
			}
		}
	}
	if len(pods) == 0 {
		return nil, fmt.Errorf("the Service %s %w", service, ErrNoReadyPod)
	}
	return pods, nil
}

// Replicas returns, for each ready pod of the Service, an address that leads to its metrics port until ctx ends.
func (a Agent) Replicas(ctx context.Context, service types.NamespacedName) (replicas []*url.URL, err error) {
	pods, err := a.ReadyPods(ctx, service)
	for _, ready := range pods {
		pod, err := a.Client.CoreV1().Pods(service.Namespace).Get(ctx, ready.pod.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		var ports []corev1.ContainerPort
		for _, container := range pod.Spec.Containers {
			ports = append(ports, container.Ports...)
		}
		at := slices.IndexFunc(ports, func(port corev1.ContainerPort) bool { return port.Name == "metrics" })
		if at < 0 {
			return nil, fmt.Errorf(`the pod %s has no port named "metrics"`, ready.pod)
		}
		replica, err := a.Forward(ctx, PodPort{ready.pod, ports[at].ContainerPort})
		if err != nil {
			return nil, err
		}
		replicas = append(replicas, replica)
	}
	return replicas, err
}

// Forward returns an address on this machine that leads to a pod's port until ctx ends.
func (a Agent) Forward(ctx context.Context, to PodPort) (_ *url.URL, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("forwarding a port of the pod %s: %w", to.pod, err)
		}
	}()
	// The forwarder logs an error whenever a connection is cut, as it is when its work is done.
	if !klog.V(1).Enabled() {
		ctx = klog.NewContext(ctx, logr.Discard())
	}
	target := a.Client.CoreV1().RESTClient().Post().Namespace(to.pod.Namespace).Resource("pods").Name(to.pod.Name).SubResource("portforward").URL()
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(target, a.Config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(a.Config)
	if err != nil {
		return nil, err
	}
	dialer := portforward.NewFallbackDialerForStreaming(overWebSocket,
		spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, target),
		func(err error) bool { return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err) })

	ready, ended := make(chan struct{}), make(chan error, 1)
	forwarder, err := portforward.NewOnAddressesForStreamingWithContext(ctx, dialer,
		[]string{"127.0.0.1"}, []string{fmt.Sprintf("0:%d", to.port)}, ready, io.Discard, io.Discard)
	if err != nil {
		return nil, err
	}
	go func() { ended <- forwarder.ForwardPorts() }()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-ended:
		return nil, errors.Join(err, ctx.Err())
	case <-ready:
	}
	ports, err := forwarder.GetPorts()
	if err != nil {
		return nil, err
	}
	return &url.URL{Scheme: "http", Host: fmt.Sprintf("127.0.0.1:%d", ports[0].Local)}, nil
}
