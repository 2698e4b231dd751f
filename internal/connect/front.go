package connect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/internal/certs"
)

const (
	caSecretAnnotation = "breakwater.dev/ca-secret"
	proxyPortName      = "proxy"
)

// Front is a Breakwater as Argo CD is to see it.
type Front struct {
	ProxyURL *url.URL
	// ServerName is a name in its certificate. If empty, the cluster's own is used.
	ServerName string
	CA         []byte

	// service is set if ProxyURL resolves only inside the cluster.
	service *types.NamespacedName
}

// FindFront describes the front behind a Service of the chart. ca may be nil.
func (a *ArgoCD) FindFront(ctx context.Context, name types.NamespacedName, ca []byte) (Front, error) {
	service, err := a.client.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return Front{}, fmt.Errorf("finding Breakwater in the namespace %q (install it, or give --service or --proxy-url): %w", name.Namespace, err)
	}
	port := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Name == proxyPortName })
	if port < 0 {
		return Front{}, fmt.Errorf("the Service %s has no port named %q: is it Breakwater's?", name, proxyPortName)
	}
	if ca == nil {
		if ca, err = a.caOf(ctx, service); err != nil {
			return Front{}, fmt.Errorf("reading the front's CA (or give --ca-file): %w", err)
		}
	}
	host := name.Name + "." + name.Namespace + ".svc"
	return Front{
		ProxyURL:   &url.URL{Scheme: "http", Host: net.JoinHostPort(host, strconv.Itoa(int(service.Spec.Ports[port].Port)))},
		ServerName: host,
		CA:         ca,
		service:    &name,
	}, nil
}

func (a *ArgoCD) caOf(ctx context.Context, service *corev1.Service) ([]byte, error) {
	name := service.Annotations[caSecretAnnotation]
	if name == "" {
		return nil, fmt.Errorf("its Service has no annotation %s", caSecretAnnotation)
	}
	secret, err := a.client.CoreV1().Secrets(service.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if len(secret.Data[certs.CAName]) == 0 {
		return nil, fmt.Errorf("the Secret %s/%s has no %s; has a Breakwater pod started yet?", service.Namespace, name, certs.CAName)
	}
	return certs.OnlyCertificates(secret.Data[certs.CAName])
}

// reach returns the front's proxy address for this machine, good until ctx ends.
func (a *ArgoCD) reach(ctx context.Context, front Front) (*url.URL, error) {
	if front.service == nil {
		return front.ProxyURL, nil
	}
	pod, port, err := a.readyPod(ctx, *front.service)
	if err != nil {
		return nil, err
	}
	local, err := a.forward(ctx, front.service.Namespace, pod, port)
	if err != nil {
		return nil, fmt.Errorf("forwarding a port of the pod %s/%s (--skip-check does without): %w", front.service.Namespace, pod, err)
	}
	return &url.URL{Scheme: "http", Host: fmt.Sprintf("127.0.0.1:%d", local)}, nil
}

func (a *ArgoCD) readyPod(ctx context.Context, service types.NamespacedName) (pod string, port int32, err error) {
	list, err := a.client.DiscoveryV1().EndpointSlices(service.Namespace).List(ctx,
		metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name})
	if err != nil {
		return "", 0, err
	}
	for _, slice := range list.Items {
		at := slices.IndexFunc(slice.Ports, func(port discoveryv1.EndpointPort) bool {
			return ptr.Deref(port.Name, "") == proxyPortName && port.Port != nil
		})
		for _, endpoint := range slice.Endpoints {
			if at >= 0 && endpoint.TargetRef != nil && ptr.Deref(endpoint.Conditions.Ready, true) {
				return endpoint.TargetRef.Name, *slice.Ports[at].Port, nil
			}
		}
	}
	return "", 0, fmt.Errorf("the Service %s has no ready pod yet", service)
}

func (a *ArgoCD) forward(ctx context.Context, namespace, pod string, port int32) (local uint16, err error) {
	target := a.client.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(pod).SubResource("portforward").URL()
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(target, a.config)
	if err != nil {
		return 0, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(a.config)
	if err != nil {
		return 0, err
	}
	dialer := portforward.NewFallbackDialerForStreaming(overWebSocket,
		spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, target),
		func(err error) bool { return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err) })

	ready, ended := make(chan struct{}), make(chan error, 1)
	forwarder, err := portforward.NewOnAddressesForStreamingWithContext(ctx, dialer,
		[]string{"127.0.0.1"}, []string{fmt.Sprintf("0:%d", port)}, ready, io.Discard, io.Discard)
	if err != nil {
		return 0, err
	}
	go func() { ended <- forwarder.ForwardPorts() }()
	select {
	case <-ctx.Done():
		return 0, ctx.Err()
	case err := <-ended:
		return 0, errors.Join(err, ctx.Err())
	case <-ready:
	}
	ports, err := forwarder.GetPorts()
	if err != nil {
		return 0, err
	}
	return ports[0].Local, nil
}
