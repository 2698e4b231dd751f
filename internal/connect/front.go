package connect

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/internal/certs"
)

const (
	// fleetAnnotation, on the front's Service, names the namespace whose cluster Secrets it follows.
	fleetAnnotation = "breakwater.dev/argocd-namespace"
	proxyPortName   = "proxy"
)

// Front is a Breakwater as Argo CD is to see it.
type Front struct {
	ProxyURL *url.URL
	// ServerName is a name in its certificate. If empty, the cluster's own is used.
	ServerName string
	CA         []byte

	// service is set if ProxyURL resolves only inside the cluster.
	service *types.NamespacedName
	// single says that the front is known not to follow this Argo CD's Secrets.
	single bool
}

// FindFront describes the front behind a Service of the chart. ca may be nil.
func (a *installation) FindFront(ctx context.Context, name types.NamespacedName, ca []byte) (Front, error) {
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
		single:     service.Annotations[fleetAnnotation] != a.namespace,
	}, nil
}

func (a *installation) caOf(ctx context.Context, service *corev1.Service) ([]byte, error) {
	name := service.Annotations[certs.SecretAnnotation]
	if name == "" {
		return nil, fmt.Errorf("its Service has no annotation %s", certs.SecretAnnotation)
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

// isAt reports whether a proxyUrl leads to this front, by any spelling of its Service's name.
func (f Front) isAt(proxyURL string) bool {
	service, isService := serviceAt(proxyURL)
	own, _ := serviceAt(f.ProxyURL.String())
	return strings.TrimSuffix(proxyURL, "/") == f.ProxyURL.String() || isService && service == own
}

// serviceAt reads NAME.NAMESPACE, with or without .svc and the cluster's domain.
func serviceAt(proxyURL string) (service types.NamespacedName, found bool) {
	proxy, err := url.Parse(proxyURL)
	if err != nil {
		return service, false
	}
	parts := strings.Split(proxy.Hostname(), ".")
	if len(parts) == 2 || len(parts) > 2 && parts[2] == "svc" {
		return types.NamespacedName{Name: parts[0], Namespace: parts[1]}, true
	}
	return service, false
}
