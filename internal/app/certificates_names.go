package app

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/front"
)

const (
	ownClusterName = "kubernetes.default.svc"
	namesTimeout   = 3 * time.Second
)

// addOwnClusterNames lets pods ask for a tunnel by any name that they have for their API server.
// Those differ from pod to pod: AKS gives some a public name, and others the Service's address.
// The API server's certificate has them all, whatever the cluster's domain.
func (s *server) addOwnClusterNames(account *rest.Config) {
	if !slices.Contains(s.options.proxy.targets, ownClusterName) {
		return
	}
	log, path := klog.FromContext(s.ctx), filepath.Join(s.options.CacheDir, "api-server-names")
	names, err := certifiedNames(s.ctx, account)
	if err != nil {
		log.Info("Cannot read the API server's names from its certificate, so the last run's stay in use", "cause", err)
		last, _ := os.ReadFile(path) // A first run has none.
		names = strings.Fields(string(last))
	} else if os.MkdirAll(s.options.CacheDir, 0o700) == nil {
		_ = os.WriteFile(path, []byte(strings.Join(names, "\n")), 0o600) // The snapshot reports a folder that cannot be written.
	}
	for _, name := range append([]string{"kubernetes", "kubernetes.default", ownClusterName + ".cluster.local"}, names...) {
		// A wildcard is no target.
		if _, err := front.TunnelTarget(name); err == nil && !slices.Contains(s.options.proxy.targets, name) {
			s.options.proxy.targets = append(s.options.proxy.targets, name)
		}
	}
}

func certifiedNames(ctx context.Context, account *rest.Config) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, namesTimeout)
	defer cancel()
	server, _, err := rest.DefaultServerUrlFor(account)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(account))
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath("version").String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.TLS == nil || len(response.TLS.VerifiedChains) == 0 {
		return nil, fmt.Errorf("the certificate of %s is not verified", server.Host)
	}
	certificate := response.TLS.VerifiedChains[0][0]
	names := slices.Clone(certificate.DNSNames)
	for _, ip := range certificate.IPAddresses {
		names = append(names, ip.String())
	}
	return names, nil
}
