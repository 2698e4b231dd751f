package app

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"strconv"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	apiregistrationclient "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"

	"breakwater.dev/breakwater/apiserver/v1alpha1"
	"breakwater.dev/breakwater/internal/certs"
)

// keepAPIService registers the extension API behind --api-service, and keeps its caBundle current.
func (p *process) keepAPIService(account *rest.Config, cluster kubernetes.Interface, certificate *certs.Provider) error {
	address := p.certificates.apiService
	if address == "" {
		return nil
	}
	name, port, _ := servicePort(address)
	client, err := apiregistrationclient.NewForConfig(account)
	if err != nil {
		return err
	}
	registration := certs.Registration{
		APIServices: client.APIServices(),
		Cluster:     cluster,
		API:         v1alpha1.GroupVersion(),
		Owner:       p.certificates.apiServiceOwner,
		Service:     apiregistrationv1.ServiceReference{Namespace: name.Namespace, Name: name.Name, Port: new(int32(port))},
		CABundle:    certificate.CABundle,
		Probe: func(ctx context.Context, ca []byte) error {
			return p.probeAPI(ctx, name.Name+"."+name.Namespace+".svc", ca)
		},
	}
	p.background(registration.Run)
	return nil
}

// probeAPI calls this replica's extension API, and checks its certificate as the API server will.
func (p *process) probeAPI(ctx context.Context, serverName string, ca []byte) error {
	host := p.BindAddress
	if host.IsUnspecified() {
		host = net.IPv4(127, 0, 0, 1)
	}
	address := net.JoinHostPort(host.String(), strconv.Itoa(int(p.api.port)))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/readyz", nil)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: serverName}, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("its /readyz is %s", response.Status)
	}
	return nil
}
