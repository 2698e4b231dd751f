package argocd

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"breakwater.dev/breakwater/internal/certs"
)

// Breakwater is one installation of Breakwater, as a route names it. Any field may be unknown.
type Breakwater struct {
	ProxyURL *url.URL
	// ServerName is a name in its certificate.
	ServerName string
	CA         []byte
}

// IsAt reports whether a proxyUrl leads here, with any user and any spelling of the Service's name.
func (b Breakwater) IsAt(proxyURL string) bool {
	proxy, err := url.Parse(proxyURL)
	if err != nil || b.ProxyURL == nil {
		return false
	}
	service, isService := ServiceAt(proxy.Hostname())
	own, _ := ServiceAt(b.ProxyURL.Hostname())
	return proxy.Scheme == b.ProxyURL.Scheme && proxy.Host == b.ProxyURL.Host || isService && service == own
}

// owns also holds for a CA that any Breakwater has made, such as one that has been rotated out.
func (b Breakwater) owns(ca string) bool {
	return HoldsCA(string(b.CA), ca) || certs.IsOwnCA([]byte(ca))
}

// RemoveFrom returns the direct form of a route that leads here and has no [Record].
func (b Breakwater) RemoveFrom(route Route) Route {
	direct := Route{ServerName: route.ServerName}
	if isServiceName(route.ServerName) || route.ServerName == b.ServerName || b.IsAt("http://"+route.ServerName) {
		direct.ServerName = ""
	}
	direct.CAData = pemCertificate.ReplaceAllStringFunc(route.CAData, func(ca string) string {
		if b.owns(ca) {
			return ""
		}
		return ca
	})
	// A route that expects Breakwater's certificate has Breakwater's CA. If it has no other, the cluster's is a public one.
	onlyOurs := b.CA == nil && direct.ServerName != route.ServerName && len(pemCertificate.FindAllString(route.CAData, -1)) == 1
	if onlyOurs || strings.TrimSpace(direct.CAData) == "" {
		direct.CAData = ""
	}
	return direct
}

// Routes tells the routes that lead to Breakwater from all others, with no Breakwater running. It is not safe for concurrent use.
type Routes struct {
	// Client, if set, is asked whether a Service is Breakwater's.
	Client kubernetes.Interface
	// Known starts with any Breakwater that the user has named.
	Known []Breakwater
	asked []types.NamespacedName
}

// Direct returns the route that a Secret would have with no Breakwater. via is nil unless its proxyUrl leads to one.
func (r *Routes) Direct(ctx context.Context, secret *corev1.Secret) (direct Route, via *Breakwater, err error) {
	cluster, err := Parse(secret)
	if err != nil {
		return Route{}, nil, err
	}
	route := cluster.Config.Route()
	via = r.Via(ctx, route)
	record, err := RecordOf(secret)
	if direct = route; record != nil {
		direct = record.Undo(route)
		if proxy, err := url.Parse(route.ProxyURL); err == nil && via == nil && record.SetsProxyURL() && route.ProxyURL == record.After.ProxyURL {
			return direct, &Breakwater{ProxyURL: proxy}, nil
		}
	}
	if via != nil && via.IsAt(direct.ProxyURL) {
		direct = via.RemoveFrom(direct)
	}
	return direct, via, err
}

// Via returns the Breakwater that a route leads to, or nil.
func (r *Routes) Via(ctx context.Context, route Route) *Breakwater {
	proxy, err := url.Parse(route.ProxyURL)
	if err != nil || proxy.Host == "" {
		return nil
	}
	proxy.User = nil
	if name, isService := ServiceAt(proxy.Hostname()); isService && r.Client != nil && !slices.Contains(r.asked, name) {
		r.asked = append(r.asked, name)
		service, err := r.Client.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if err == nil && service.Annotations[certs.SecretAnnotation] != "" {
			ca, _ := CAOf(ctx, r.Client, service) // Without it, only a CA that Breakwater made is recognised.
			r.Known = slices.Insert(r.Known, 0, Breakwater{ProxyURL: proxy, CA: ca})
		}
	}
	if at := slices.IndexFunc(r.Known, func(b Breakwater) bool { return b.IsAt(route.ProxyURL) }); at >= 0 {
		return new(r.Known[at])
	}
	// The Service may be gone. A route through another proxy has at most one of these three marks.
	ownCA := slices.ContainsFunc(pemCertificate.FindAllString(route.CAData, -1), Breakwater{}.owns)
	namesProxy, namesService := route.ServerName == proxy.Hostname(), isServiceName(route.ServerName)
	if ownCA && (namesProxy || namesService) || namesProxy && namesService {
		return &Breakwater{ProxyURL: proxy, ServerName: route.ServerName}
	}
	return nil
}

// ServiceAt reads NAME.NAMESPACE, with or without .svc and the cluster's domain.
func ServiceAt(host string) (service types.NamespacedName, found bool) {
	parts := strings.Split(host, ".")
	if len(parts) == 2 || len(parts) > 2 && parts[2] == "svc" {
		return types.NamespacedName{Name: parts[0], Namespace: parts[1]}, true
	}
	return service, false
}

// isServiceName is false for the API server's own Service.
func isServiceName(host string) bool {
	service, found := ServiceAt(host)
	return found && strings.Count(host, ".") > 1 && service.Name != "kubernetes"
}

// CAOf reads the CA of the Breakwater behind a Service of the chart.
func CAOf(ctx context.Context, client kubernetes.Interface, service *corev1.Service) ([]byte, error) {
	name := service.Annotations[certs.SecretAnnotation]
	if name == "" {
		return nil, fmt.Errorf("its Service has no annotation %s", certs.SecretAnnotation)
	}
	secret, err := client.CoreV1().Secrets(service.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if len(secret.Data[certs.CAName]) == 0 {
		return nil, fmt.Errorf("the Secret %s/%s has no %s; has a Breakwater pod started yet?", service.Namespace, name, certs.CAName)
	}
	return certs.OnlyCertificates(secret.Data[certs.CAName])
}

var pemCertificate = regexp.MustCompile(`(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\s*`)

// HoldsCA ignores white space, which editors and templates change.
func HoldsCA(bundle, ca string) bool {
	squeezed := func(text string) string { return strings.Join(strings.Fields(text), "") }
	return strings.Contains(squeezed(bundle), squeezed(ca))
}

// WithCA appends a CA to a bundle that lacks it.
func WithCA(bundle, ca string) string {
	if HoldsCA(bundle, ca) {
		return bundle
	}
	if bundle != "" && !strings.HasSuffix(bundle, "\n") {
		bundle += "\n"
	}
	return bundle + ca
}
