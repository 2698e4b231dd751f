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
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/internal/endpoints"
)

var errNoReadyPod = errors.New("has no ready pod yet")

type podPort struct {
	pod  types.NamespacedName
	port int32
}

// readyPods returns at least one pod behind the Service's proxy port.
func (a *installation) readyPods(ctx context.Context, service types.NamespacedName) ([]podPort, error) {
	list, err := a.client.DiscoveryV1().EndpointSlices(service.Namespace).List(ctx, endpoints.Of(service.Name))
	if err != nil {
		return nil, err
	}
	var pods []podPort
	for _, slice := range list.Items {
		at := slices.IndexFunc(slice.Ports, func(port discoveryv1.EndpointPort) bool {
			return ptr.Deref(port.Name, "") == proxyPortName && port.Port != nil
		})
		for _, endpoint := range slice.Endpoints {
			if at >= 0 && endpoint.TargetRef != nil && endpoints.Ready(endpoint) {
				pods = append(pods, podPort{types.NamespacedName{Namespace: service.Namespace, Name: endpoint.TargetRef.Name}, *slice.Ports[at].Port})
			}
		}
	}
	if len(pods) == 0 {
		return nil, fmt.Errorf("the Service %s %w", service, errNoReadyPod)
	}
	return pods, nil
}

// forward returns an address on this machine that leads to a pod's port until ctx ends.
func (a *installation) forward(ctx context.Context, to podPort) (*url.URL, error) {
	// The forwarder logs an error whenever a connection is cut, as it is when its work is done.
	if !klog.V(1).Enabled() {
		ctx = klog.NewContext(ctx, logr.Discard())
	}
	target := a.client.CoreV1().RESTClient().Post().Namespace(to.pod.Namespace).Resource("pods").Name(to.pod.Name).SubResource("portforward").URL()
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(target, a.config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(a.config)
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
