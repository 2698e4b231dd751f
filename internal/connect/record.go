package connect

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// Argo CD drops unknown data keys when it rewrites a Secret, and keeps
	// annotations. It also shows them to its users, so a record holds no credential.
	recordAnnotation = "breakwater.dev/connection"
	recordVersion    = 1
)

// record is what undoes a connection. It names fields, not the whole config, so
// that a token or a CA that is rotated in the meantime stays rotated.
type record struct {
	Version int    `json:"version"`
	Created bool   `json:"created,omitempty"`
	Before  route  `json:"before"`
	After   route  `json:"after"`
	AddedCA string `json:"addedCA,omitempty"`
}

// recordOf returns nil for a Secret that is not connected.
func recordOf(secret corev1.Secret) (*record, error) {
	text, found := secret.Annotations[recordAnnotation]
	if !found {
		return nil, nil
	}
	var r record
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return nil, fmt.Errorf("the annotation %s of Secret %s/%s is damaged (%w): remove it, and proxyUrl from the Secret's config",
			recordAnnotation, secret.Namespace, secret.Name, err)
	}
	if r.Version != recordVersion {
		return nil, fmt.Errorf("the Secret %s/%s was connected by a newer breakwater (record version %d): use that one",
			secret.Namespace, secret.Name, r.Version)
	}
	return &r, nil
}

// undo takes back what is still as the connection left it.
func (r *record) undo(current route) route {
	if current.ProxyURL == r.After.ProxyURL {
		current.ProxyURL = r.Before.ProxyURL
	}
	if current.ServerName == r.After.ServerName {
		current.ServerName = r.Before.ServerName
	}
	if r.AddedCA != "" {
		current.caData = strings.Replace(current.caData, r.AddedCA, "", 1)
	}
	return current
}

// connected returns the Secret as it is once it leads through front.
func connected(secret corev1.Secret, front Front) (*corev1.Secret, error) {
	config, err := configOf(secret)
	if err != nil {
		return nil, err
	}
	earlier, err := recordOf(secret)
	if err != nil {
		return nil, err
	}
	before := config.route()
	r := record{Version: recordVersion, Created: secret.ResourceVersion == ""}
	if earlier != nil {
		before, r.Created = earlier.undo(before), earlier.Created
	}
	if proxy, err := url.Parse(before.ProxyURL); err != nil || proxy.User != nil {
		return nil, fmt.Errorf("the Secret %s/%s has a proxyUrl that may hold a password, which cannot be kept for disconnect: "+
			"move it to Breakwater's kubeconfig as proxy-url, and remove it here", secret.Namespace, secret.Name)
	}

	after := before
	after.ProxyURL = front.ProxyURL.String()
	// Argo CD ignores these settings for its own cluster, and refuses a CA beside "insecure".
	if serverOf(secret) != InCluster && !config.TLS.Insecure {
		after.ServerName = cmp.Or(front.ServerName, before.ServerName)
		after.caData = withCA(before.caData, front.CA)
		r.AddedCA = after.caData[len(before.caData):]
	}
	// A Secret that was pointed at this front by hand must come back to a direct route.
	if before.ProxyURL == after.ProxyURL {
		before.ProxyURL = ""
		if before.ServerName == front.ServerName {
			before.ServerName = ""
		}
	}
	r.Before, r.After = before, after

	changed, err := rerouted(secret, config.route(), after)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(r)
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, recordAnnotation, string(text))
	return changed, err
}

// disconnected returns the Secret without its connection.
func disconnected(secret corev1.Secret, r *record) (*corev1.Secret, error) {
	config, err := configOf(secret)
	if err != nil {
		return nil, err
	}
	changed, err := rerouted(secret, config.route(), r.undo(config.route()))
	if err != nil {
		return nil, err
	}
	delete(changed.Annotations, recordAnnotation)
	return changed, nil
}

// isBare reports whether a Secret says no more than Argo CD assumes without it.
// One that has gained a label may be what an ApplicationSet selects.
func isBare(secret *corev1.Secret) bool {
	config, err := configOf(*secret)
	return err == nil && config.route() == route{} && !config.hasToken() &&
		len(secret.Labels) == 1 && len(secret.Data) == 3 && string(secret.Data["name"]) == inClusterName &&
		!hasOwnAnnotations(secret)
}

func hasOwnAnnotations(secret *corev1.Secret) bool {
	for key := range secret.Annotations {
		if key != "managed-by" && key != "argocd.argoproj.io/refresh" && key != corev1.LastAppliedConfigAnnotation {
			return true
		}
	}
	return false
}

func rerouted(secret corev1.Secret, from, to route) (*corev1.Secret, error) {
	changed := secret.DeepCopy()
	if from == to {
		return changed, nil
	}
	config, err := withRoute(secret.Data["config"], to)
	changed.Data["config"] = config
	return changed, err
}

func withCA(bundle string, ca []byte) string {
	if strings.Contains(bundle, string(ca)) {
		return bundle
	}
	if bundle != "" && !strings.HasSuffix(bundle, "\n") {
		bundle += "\n"
	}
	return bundle + string(ca)
}
