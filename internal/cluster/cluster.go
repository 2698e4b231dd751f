// Package cluster does the watches and fetches that use Breakwater's own
// account. It reads API metadata only, and nothing that a caller sends reaches it
// but the name of a document.
package cluster

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	apiregistration "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"
)

// Cluster is one API server as Breakwater's own account sees it.
type Cluster struct {
	CRDs *CRDs
	// APIServices holds nothing while the cluster is [Cluster.Limited].
	APIServices toolscache.SharedIndexInformer
	Client      kubernetes.Interface

	server          *url.URL
	http            *http.Client
	outages         *outageClock
	pacer           pacer
	registration    apiregistration.APIServiceInterface
	failures        *prometheus.CounterVec
	limited, synced atomic.Bool
}

// New prepares the clients. It makes no request. callers is the transport that carries callers' requests.
func New(config *rest.Config, callers http.RoundTripper, metrics prometheus.Registerer) (*Cluster, error) {
	config = rest.CopyConfig(config)
	// A dialer of its own keeps client-go from sharing this connection pool.
	config.Dial = (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	config.ContentType = runtime.ContentTypeProtobuf
	config.QPS = -1 // Concurrency is bounded here, and the server's flow control does the rest.
	config.Timeout = 0
	config.WarningHandler = rest.NoWarnings{}

	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	// The callers' transport leaves a connection that is dead or has moved, and knows when it leads to another
	// server than a caller's. It presents no client certificate, so an account that may have one connects by itself.
	var transport http.RoundTripper
	if len(config.CertData) == 0 && config.CertFile == "" && config.ExecProvider == nil && config.Transport == nil {
		transport, err = rest.HTTPWrappersForConfig(config, callers)
	} else {
		if transport, err = rest.TransportFor(config); config.Transport == nil {
			transport = &renewing{next: transport, turn: rate.NewLimiter(rate.Every(renewInterval), 1)}
		}
	}
	if err != nil {
		return nil, err
	}
	outages := &outageClock{}
	c := &Cluster{
		server:  server,
		outages: outages,
		http:    outages.client(transport),
		failures: promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "breakwater_upstream_errors_total",
			Help: "Fetches with Breakwater's own account that failed, by reason.",
		}, []string{"reason"}),
	}
	for _, reason := range []string{reasonUnreachable, reasonThrottled, reasonRefused, reasonServerError, reasonBadReply} {
		c.failures.WithLabelValues(reason)
	}

	if c.Client, err = kubernetes.NewForConfigAndClient(config, c.http); err != nil {
		return nil, err
	}
	crdClient, err := apiextensions.NewForConfigAndClient(config, c.http)
	if err != nil {
		return nil, err
	}
	metadataClient, err := metadata.NewForConfigAndClient(config, c.http)
	if err != nil {
		return nil, err
	}
	c.CRDs = newCRDs(crdClient.CustomResourceDefinitions(), metadataClient, c.Fetch)
	registration, err := apiregistration.NewForConfigAndClient(config, c.http)
	if err != nil {
		return nil, err
	}
	c.registration = registration.APIServices()
	c.APIServices = newAPIServiceInformer(registration.RESTClient())
	return c, nil
}

// Server returns the API server's URL.
func (c *Cluster) Server() *url.URL { return c.server }

// Identity names the cluster by the UID of its kube-system namespace, which
// lasts as long as the cluster does. If that cannot be read, the result is the server's URL.
func (c *Cluster) Identity(ctx context.Context) (string, error) {
	namespace, err := c.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	switch {
	case apierrors.IsForbidden(err), apierrors.IsInternalError(err): // The documents do not need etcd, or the right.
		return c.Address(), nil
	case err != nil:
		return "", err
	}
	return string(namespace.UID), nil
}

// Address returns the server's URL without any user or password in it.
func (c *Cluster) Address() string {
	address := *c.server
	address.User = nil
	return address.String()
}
