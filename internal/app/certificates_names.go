package app

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/front"
)

const (
	ownClusterName = "kubernetes.default.svc"
	namesTimeout   = 3 * time.Second
)

// localTargets returns the addresses by which clients may ask for a tunnel to the cluster of --kubeconfig.
func (p *process) localTargets(account *rest.Config, server *url.URL) ([]string, error) {
	if p.ProxyPort == 0 {
		return nil, nil
	}
	if _, err := front.TunnelTarget(server.Host); err != nil {
		return nil, fmt.Errorf("the API server's address: %w", err)
	}
	addresses := append([]string{server.Host}, p.ProxyTargets...)
	if slices.Contains(p.ProxyTargets, ownClusterName) {
		addresses = append(addresses, p.ownClusterNames(account)...)
	}
	var targets []string
	for _, address := range addresses {
		// A certificate's wildcard is no target.
		if target, err := front.TunnelTarget(address); err == nil && !slices.Contains(targets, target) {
			targets = append(targets, target)
		}
	}
	return targets, nil
}

// ownClusterNames returns every name that pods may have for their API server.
// Those differ from pod to pod: AKS gives some a public name, and others the Service's address.
// The API server's certificate has them all, whatever the cluster's domain.
func (p *process) ownClusterNames(account *rest.Config) []string {
	log, path := klog.FromContext(p.ctx), filepath.Join(p.CacheDir, "api-server-names")
	names, err := certifiedNames(p.ctx, account)
	if err != nil {
		log.Info("Cannot read the API server's names from its certificate, so the last run's stay in use", "cause", err)
		last, _ := os.ReadFile(path) // A first run has none.
		names = strings.Fields(string(last))
	} else {
		_ = cache.WriteFile(path, 0o600, []byte(strings.Join(names, "\n"))) // The snapshot reports a folder that cannot be written.
	}
	return append(names, "kubernetes", "kubernetes.default", ownClusterName+".cluster.local")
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
