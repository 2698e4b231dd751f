package app

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"breakwater.dev/breakwater/internal/certs"
	"breakwater.dev/breakwater/internal/front"
)

// A shorter life would leave a busy process no time to renew.
const shortestCertificateLifetime = 30 * time.Second

// validate completes and checks the options, and reports all that fail. It reads no file and makes no request.
func (o *Options) validate() error {
	problems := []error{o.Complete()}
	refuse := func(wrong bool, format string, args ...any) {
		if wrong {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}

	refuse(min(o.ShutdownDelay, o.ShutdownTimeout) < 0, "--shutdown-delay-duration and --shutdown-timeout must not be negative")
	refuse(o.Profiling && o.MetricsPort == 0, "--profiling needs --metrics-port")
	refuse(o.api.port == 0 && (o.api.authentication != "" || o.api.authorization != ""), "--authentication-kubeconfig and --authorization-kubeconfig need --api-port")

	refuse(o.ProxyPort == 0 && len(o.ProxyTargets) > 0, "--proxy-target needs --proxy-port")
	for _, address := range o.ProxyTargets {
		_, err := front.TunnelTarget(address)
		refuse(err != nil, "--proxy-target: %w", err)
	}

	f := o.fleet
	refuse(f.Namespace != "" && f.Folder != "", "set --argocd-namespace or --clusters-dir, not both")
	refuse(f.Enabled() && o.ProxyPort == 0, "--argocd-namespace and --clusters-dir need --proxy-port")
	refuse(f.ExamineInterval < 0, "--examine-interval must not be negative")
	refuse(f.ExamineInterval > 0 && f.Namespace == "", "--examine-interval needs --argocd-namespace")
	refuse(f.Namespace == "" && (f.Selector != "" || f.RefreshRecovered), "--cluster-selector and --refresh-recovered need --argocd-namespace")
	refuse(f.Namespace != "" && len(validation.IsDNS1123Label(f.Namespace)) > 0, "--argocd-namespace: %q is not the name of a namespace", f.Namespace)
	refuse(f.IdleTimeout <= 0, "--cluster-idle-timeout must be positive")
	_, err := labels.Parse(f.Selector)
	refuse(err != nil, "--cluster-selector: %w", err)

	c := o.certificates
	ownFiles := c.files != certs.Files{}
	refuse(ownFiles && (c.secret != "" || len(c.names) > 0), "--tls-cert-file is served as it is, so it does not go with --ca-secret or --tls-san")
	refuse(c.lifetime < shortestCertificateLifetime, "--tls-cert-lifetime must be at least %v", shortestCertificateLifetime)
	for _, name := range c.names {
		refuse(!isHostOrAddress(name), "--tls-san: %q is neither a host name nor an IP address", name)
	}
	_, valid := namespacedName(c.secret)
	refuse(c.secret != "" && !valid, "--ca-secret must be NAMESPACE/NAME, not %q", c.secret)
	refuse(c.secretInCluster && c.secret == "", "--ca-secret-in-cluster needs --ca-secret")

	_, _, valid = servicePort(c.apiService)
	refuse(c.apiService != "" && !valid, "--api-service must be NAMESPACE/NAME:PORT, not %q", c.apiService)
	refuse(c.apiService != "" && o.api.port == 0, "--api-service needs --api-port")
	refuse(c.apiService != "" && ownFiles && c.files.CA == "", "--api-service with --tls-cert-file needs --tls-ca-file")
	refuse(c.apiServiceOwner != "" && c.apiService == "", "--api-service-owner needs --api-service")

	return errors.Join(problems...)
}

func isHostOrAddress(name string) bool {
	return net.ParseIP(name) != nil || len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimPrefix(name, "*.")))) == 0
}

// namespacedName parses NAMESPACE/NAME.
func namespacedName(text string) (name types.NamespacedName, valid bool) {
	name.Namespace, name.Name, _ = strings.Cut(text, "/")
	return name, len(validation.IsDNS1123Label(name.Namespace))+len(validation.IsDNS1123Subdomain(name.Name)) == 0
}

// servicePort parses NAMESPACE/NAME:PORT.
func servicePort(text string) (name types.NamespacedName, port uint64, valid bool) {
	service, portText, _ := net.SplitHostPort(text)
	name, valid = namespacedName(service)
	port, err := strconv.ParseUint(portText, 10, 16)
	return name, port, valid && err == nil && port != 0
}
