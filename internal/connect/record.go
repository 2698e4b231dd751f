package connect

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/argocd"
)

func isLocal(secret corev1.Secret) bool {
	cluster, _ := argocd.Parse(&secret) // The server is known even if the config is bad.
	return cluster.IsLocal()
}

// connected returns the Secret as it is once it leads through front. With byEnvironment
// it only comes to trust the front, and so works both through the front and directly.
func connected(secret corev1.Secret, front Front, byEnvironment bool) (*corev1.Secret, error) {
	config, err := configOf(secret)
	if err != nil {
		return nil, err
	}
	earlier, err := argocd.RecordOf(&secret)
	if err != nil {
		return nil, err
	}
	if byEnvironment && earlier == nil && isLocal(secret) {
		return &secret, nil
	}
	before := config.Route()
	r := argocd.Record{Version: argocd.RecordVersion, Created: secret.ResourceVersion == ""}
	if earlier != nil {
		before, r.Created = earlier.Undo(before), earlier.Created
	}
	// A Secret that was pointed at this front by hand must come back to a direct route.
	if front.isAt(before.ProxyURL) {
		before = withoutFront(before, front)
	}
	if proxy, err := url.Parse(before.ProxyURL); err != nil || proxy.User != nil {
		return nil, fmt.Errorf("the Secret %s/%s has a proxyUrl that may hold a password, which cannot be kept for disconnect: "+
			"move it to Breakwater's kubeconfig as proxy-url, and remove it here", secret.Namespace, secret.Name)
	}

	after := before
	if !byEnvironment {
		after.ProxyURL = front.ProxyURL.String()
	}
	// Argo CD ignores these settings for its own cluster, and refuses a CA beside "insecure".
	if !isLocal(secret) && !config.TLS.Insecure {
		if !byEnvironment {
			after.ServerName = cmp.Or(front.ServerName, before.ServerName)
		} else if before.CAData == "" {
			return nil, fmt.Errorf("the Secret %s/%s has no caData, and the front's CA there would hide the public roots from the parts of Argo CD that go direct: "+
				"first put the CA of the API server's certificate in caData", secret.Namespace, secret.Name)
		}
		after.CAData = withCA(before.CAData, front.CA)
		r.AddedCA = after.CAData[len(before.CAData):]
	}
	r.Before, r.After = before, after

	changed, err := argocd.Reroute(&secret, after)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(r)
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, argocd.RecordAnnotation, string(text))
	return changed, err
}

// disconnected returns the Secret without its record, and with the route that undo makes of its own.
func disconnected(secret corev1.Secret, undo func(argocd.Route) argocd.Route) (*corev1.Secret, error) {
	config, err := configOf(secret)
	if err != nil {
		return nil, err
	}
	changed, err := argocd.Reroute(&secret, undo(config.Route()))
	if err != nil {
		return nil, err
	}
	delete(changed.Annotations, argocd.RecordAnnotation)
	return changed, nil
}

// setsProxyURL reports whether a record is of a connection by proxyUrl, and not by the controller's environment.
func setsProxyURL(r *argocd.Record) bool { return r.After.ProxyURL != r.Before.ProxyURL }

// isBare reports whether a Secret says no more than Argo CD assumes without it.
// One that has gained a label may be what an ApplicationSet selects.
func isBare(secret *corev1.Secret) bool {
	config, err := configOf(*secret)
	return err == nil && config.Route() == argocd.Route{} && !config.HasToken() &&
		len(secret.Labels) == 1 && len(secret.Data) == 3 && string(secret.Data["name"]) == argocd.InClusterName &&
		!hasOwnAnnotations(secret)
}

func hasOwnAnnotations(secret *corev1.Secret) bool {
	for key := range secret.Annotations {
		if key != "managed-by" && key != argocd.RefreshAnnotation && key != corev1.LastAppliedConfigAnnotation {
			return true
		}
	}
	return false
}
