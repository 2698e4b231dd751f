package app

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/certs"
)

type certificateOptions struct {
	files                       certs.Files
	names                       []string
	lifetime                    time.Duration
	secret                      string
	secretInCluster             bool
	apiService, apiServiceOwner string
}

func (o *certificateOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.files.Cert, "tls-cert-file", "", "The serving certificate, reloaded when it changes. The default is one signed by a CA in --cache-dir or --ca-secret.")
	flags.StringVar(&o.files.Key, "tls-private-key-file", "", "The key of --tls-cert-file.")
	flags.StringVar(&o.files.CA, "tls-ca-file", "", "The CA of --tls-cert-file, for the APIService's caBundle.")
	flags.StringVar(&o.secret, "ca-secret", "", "NAMESPACE/NAME of a Secret in which replicas share their CA. It is filled in if it is empty.")
	flags.BoolVar(&o.secretInCluster, "ca-secret-in-cluster", false, "Keep --ca-secret in the pod's own cluster, not in that of --kubeconfig.")
	flags.StringSliceVar(&o.names, "tls-san", nil, "Another name or IP address for a certificate that Breakwater signs. It always has loopback, the bind address, the host name and the proxy's targets.")
	flags.DurationVar(&o.lifetime, "tls-cert-lifetime", certs.DefaultLifetime, "The life of a certificate that Breakwater signs. It is renewed half-way, with no restart.")
	flags.StringVar(&o.apiService, "api-service", "", "NAMESPACE/NAME:PORT of the Service that leads to --api-port. Once it has a ready endpoint, the APIService is created, and its caBundle is kept current.")
	flags.StringVar(&o.apiServiceOwner, "api-service-owner", "", "A ClusterRole to make that APIService's owner, so that the two are deleted together.")
}

// newCertificate returns the serving certificate. targets are the addresses of the local cluster.
func (p *process) newCertificate(account *rest.Config, targets []string) (_ *certs.Provider, err error) {
	options := p.certificates
	if options.files != (certs.Files{}) {
		return certs.FromFiles(options.files)
	}
	// A client that tunnels expects the API server's name in the certificate.
	names := make([]string, len(targets))
	for i, target := range targets {
		names[i], _, _ = net.SplitHostPort(target)
	}
	hostname, _ := os.Hostname() // Without one, the other names still serve.
	leaf := certs.Leaf{Names: certs.LocalNames(p.BindAddress.String(), hostname, append(names, options.names...)...), Lifetime: options.lifetime}
	dir := filepath.Join(p.CacheDir, "tls")
	if options.secret == "" {
		return certs.SelfSigned(p.ctx, dir, leaf)
	}

	shared := certs.SharedCA{Dir: dir}
	shared.Secret, _ = namespacedName(options.secret)
	if options.secretInCluster {
		if account, err = rest.InClusterConfig(); err != nil {
			return nil, fmt.Errorf("--ca-secret-in-cluster needs a pod's service account: %w", err)
		}
	}
	client, err := kubernetes.NewForConfig(account)
	if err != nil {
		return nil, err
	}
	shared.Client = client.CoreV1()
	shared.Alone = func(ctx context.Context) bool { return certs.NoReplicaServes(ctx, client, shared.Secret) }
	return certs.Shared(p.ctx, shared, leaf)
}
