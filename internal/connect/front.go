package connect

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/argocd"
)

const (
	// FieldManager marks the fields that connect and disconnect have written.
	FieldManager = "breakwater-connect"
	// fleetAnnotation, on Breakwater's Service, names the namespace whose cluster Secrets it follows.
	fleetAnnotation = "breakwater.dev/argocd-namespace"
	proxyPortName   = "proxy"
)

// Agent is the cluster and the namespace in which a GitOps agent runs.
type Agent struct {
	Config    *rest.Config
	Client    kubernetes.Interface
	Namespace string
}

// NewAgent sends no request.
func NewAgent(config *rest.Config, namespace string) (Agent, error) {
	// At client-go's default of 5 requests a second, a fleet would take many minutes.
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = 100, 200
	client, err := kubernetes.NewForConfig(config)
	return Agent{Config: config, Client: client, Namespace: namespace}, err
}

// Front is a Breakwater as the agent is to see it.
type Front struct {
	argocd.Breakwater
	// Service is set if the address resolves only inside the cluster.
	Service *types.NamespacedName
	// Single says that it is known not to follow the cluster Secrets in the agent's namespace.
	Single bool
}

// FindFront describes the Breakwater behind a Service of the chart. ca may be nil.
func (a Agent) FindFront(ctx context.Context, name types.NamespacedName, ca []byte) (Front, error) {
	service, err := a.Client.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return Front{}, fmt.Errorf("finding Breakwater in the namespace %q (install it, or name it with --service): %w", name.Namespace, err)
	}
	port := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Name == proxyPortName })
	if port < 0 {
		return Front{}, fmt.Errorf("the Service %s has no port named %q: is it Breakwater's?", name, proxyPortName)
	}
	if ca == nil {
		if ca, err = argocd.CAOf(ctx, a.Client, service); err != nil {
			return Front{}, fmt.Errorf("reading Breakwater's CA (or give --ca-file): %w", err)
		}
	}
	host := name.Name + "." + name.Namespace + ".svc"
	proxy := &url.URL{Scheme: "http", Host: fmt.Sprintf("%s:%d", host, service.Spec.Ports[port].Port)}
	return Front{argocd.Breakwater{ProxyURL: proxy, ServerName: host, CA: ca}, &name, service.Annotations[fleetAnnotation] != a.Namespace}, nil
}
