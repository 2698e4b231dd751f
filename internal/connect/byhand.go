package connect

import (
	"context"
	"net/url"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/certs"
)

var pemCertificate = regexp.MustCompile(`(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\s*`)

// holds ignores white space, which editors and templates change.
func holds(bundle, ca string) bool {
	squeezed := func(text string) string { return strings.Join(strings.Fields(text), "") }
	return strings.Contains(squeezed(bundle), squeezed(ca))
}

func withCA(bundle string, ca []byte) string {
	if holds(bundle, string(ca)) {
		return bundle
	}
	if bundle != "" && !strings.HasSuffix(bundle, "\n") {
		bundle += "\n"
	}
	return bundle + string(ca)
}

// withoutFront returns the direct form of a route that leads to front and has no record.
func withoutFront(route argocd.Route, front Front) argocd.Route {
	route.ProxyURL = ""
	// The API server has no Service's name but its own.
	isService := strings.HasSuffix(route.ServerName, ".svc") && "https://"+route.ServerName != argocd.InCluster
	if isService || route.ServerName == front.ServerName || front.isAt("http://"+route.ServerName) {
		route.ServerName = ""
	}
	route.CAData = pemCertificate.ReplaceAllStringFunc(route.CAData, func(ca string) string {
		if holds(string(front.CA), ca) || certs.IsOwnCA([]byte(ca)) {
			return ""
		}
		return ca
	})
	if strings.TrimSpace(route.CAData) == "" {
		route.CAData = ""
	}
	return route
}

// recogniser tells a proxyUrl that leads to Breakwater from any other, with no Breakwater running.
type recogniser struct {
	argo *ArgoCD
	// known starts with the front that the user named.
	known []Front
	asked []string
}

// frontOf returns the front that a route leads to, if it leads to one.
func (r *recogniser) frontOf(ctx context.Context, route argocd.Route) (Front, bool) {
	proxy, err := url.Parse(route.ProxyURL)
	if err != nil || proxy.Host == "" {
		return Front{}, false
	}
	if name, isService := serviceAt(route.ProxyURL); isService && !slices.Contains(r.asked, proxy.Host) {
		r.asked = append(r.asked, proxy.Host)
		service, err := r.argo.client.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if err == nil && service.Annotations[certs.SecretAnnotation] != "" {
			ca, _ := r.argo.caOf(ctx, service) // Without it, only a CA that Breakwater made is recognised.
			r.known = slices.Insert(r.known, 0, Front{ProxyURL: proxy, CA: ca})
		}
	}
	if at := slices.IndexFunc(r.known, func(front Front) bool { return front.isAt(route.ProxyURL) }); at >= 0 {
		return r.known[at], true
	}
	// The Service may be gone. No other proxy has its own name in the cluster's certificate, under Breakwater's CA.
	trustsOwnCA := slices.ContainsFunc(pemCertificate.FindAllString(route.CAData, -1), func(ca string) bool { return certs.IsOwnCA([]byte(ca)) })
	return Front{ProxyURL: proxy, ServerName: proxy.Hostname()}, trustsOwnCA && route.ServerName == proxy.Hostname()
}
