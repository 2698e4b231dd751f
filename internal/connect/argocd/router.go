package argocd

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// A router is the way in which one generation of Argo CD is sent through a proxy.
type router interface {
	// secrets returns those that connecting a cluster changes or creates.
	secrets(cluster argocd.ManagedCluster) []corev1.Secret
	// route returns what a Secret's direct route becomes.
	route(secret string, cluster argocd.Cluster, front connect.Front) (argocd.Route, error)
	// environment returns what the controller's proxy becomes, given the clusters that are being connected.
	environment(current proxyRecord, front connect.Front, servers []string) (proxyRecord, error)
}

// byProxyURL sets proxyUrl in each cluster's Secret, which Argo CD reads from 2.14.
type byProxyURL struct{ namespace string }

func (r byProxyURL) secrets(cluster argocd.ManagedCluster) []corev1.Secret {
	if len(cluster.Secrets) == 0 {
		return []corev1.Secret{localSecret(r.namespace)}
	}
	return cluster.Secrets
}

func (byProxyURL) route(secret string, cluster argocd.Cluster, front connect.Front) (argocd.Route, error) {
	route, proxy := cluster.Config.Route(), *front.ProxyURL
	// Breakwater finds a request's Secret by its credentials. A plugin's token is in no Secret, so the address names it.
	if cluster.Config.RunsPlugin() && !cluster.IsLocal() {
		proxy.User = url.User(secret)
	}
	if route.ProxyURL = proxy.String(); readsTLS(cluster) {
		route.ServerName, route.CAData = cmp.Or(front.ServerName, route.ServerName), argocd.WithCA(route.CAData, string(front.CA))
	}
	return route, nil
}

// The controller of an Argo CD that has been upgraded stops using its environment once the Secret has taken over.
func (byProxyURL) environment(current proxyRecord, _ connect.Front, servers []string) (proxyRecord, error) {
	return current.without(servers...), nil
}

// readsTLS is false where Argo CD ignores serverName and caData, or refuses a CA beside "insecure".
func readsTLS(cluster argocd.Cluster) bool { return !cluster.IsLocal() && !cluster.Config.TLS.Insecure }

// routerFor goes by the given version, or else by the controller's image tag, or else by its label, which an upgrade
// easily leaves behind. Guessing is no option: before 2.14 Argo CD ignores proxyUrl and still honours the serverName beside it.
func (a *ArgoCD) routerFor(workloads []connect.Workload, given string) (router, error) {
	found := parseVersion(given)
	if given != "" && found == nil {
		return nil, fmt.Errorf("--argocd-version must be a version of Argo CD, such as 2.11 or v3.1.0, not %q", given)
	}
	if found == nil {
		controller, err := a.controller(workloads)
		if err != nil {
			return nil, err
		}
		image := mainContainer(controller.Spec.Template.Spec).Image
		name, _, _ := strings.Cut(image, "@")
		_, tag, _ := strings.Cut(path.Base(name), ":")
		if found = cmp.Or(parseVersion(tag), parseVersion(controller.Labels["app.kubernetes.io/version"])); found == nil {
			return nil, fmt.Errorf("the image %q of %s does not show Argo CD's version, which decides how it is connected: give --argocd-version", image, controller)
		}
	}
	if found.AtLeast(version.MajorMinor(2, 14)) {
		return byProxyURL{a.Namespace}, nil
	}
	return byEnvironment{}, nil
}

// parseVersion returns nil for a number that is not Argo CD's, such as a date or the 1.x of a distribution.
func parseVersion(text string) *version.Version {
	parsed, err := version.ParseGeneric(text)
	if err != nil || parsed.Major() < 2 || parsed.Major() > 9 {
		return nil
	}
	return parsed
}
