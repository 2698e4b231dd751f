package adopt_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/harness"
)

// argoConfig is a cluster Secret's "config".
type argoConfig struct {
	BearerToken        string      `json:"bearerToken,omitempty"`
	ProxyURL           string      `json:"proxyUrl,omitempty"`
	DisableCompression bool        `json:"disableCompression,omitempty"`
	Exec               *argoPlugin `json:"execProviderConfig,omitempty"`
	TLS                argoTLS     `json:"tlsClientConfig"`
}

type argoPlugin struct {
	Command string   `json:"command"`
	Args    []string `json:"args"`
}

type argoTLS struct {
	ServerName string `json:"serverName,omitempty"`
	CAData     []byte `json:"caData,omitempty"`
	CertData   []byte `json:"certData,omitempty"`
	KeyData    []byte `json:"keyData,omitempty"`
}

// argoCD is the objects of an Argo CD, with nothing running.
type argoCD struct {
	t         *testing.T
	cluster   *harness.Cluster
	namespace string
}

const argoWorkload = `---
apiVersion: apps/v1
kind: %[2]s
metadata:
  name: argocd-%[3]s
  namespace: %[1]s
  labels: {app.kubernetes.io/part-of: argocd, app.kubernetes.io/component: %[3]s}
spec:
  selector: {matchLabels: {app: %[3]s}}
  template:
    metadata: {labels: {app: %[3]s}}
    spec:
      serviceAccountName: argocd-%[3]s
      volumes: [{name: home, emptyDir: {}}]
      containers:
        - {name: sidecar, image: sidecar}
        - {name: argocd-%[3]s, image: "argocd:v3.1.0", volumeMounts: [{name: home, mountPath: /home/argocd}]}
`

func newArgoCD(t *testing.T, cluster *harness.Cluster, namespace string) argoCD {
	_, err := cluster.ServiceAccount(t.Context(), namespace, "argocd-application-controller")
	harness.Must(t, err)
	apply(t, cluster, fmt.Sprintf(argoWorkload, namespace, "StatefulSet", "application-controller")+
		fmt.Sprintf(argoWorkload, namespace, "Deployment", "server")+
		fmt.Sprintf(argoWorkload, namespace, "Deployment", "repo-server")+
		fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: kube-root-ca.crt, namespace: %s}, data: {ca.crt: %q}}",
			namespace, cluster.Config(cluster.Admin).CAData))
	return argoCD{t: t, cluster: cluster, namespace: namespace}
}

// directConfig is how Argo CD reaches the test's cluster before Breakwater.
func (a argoCD) directConfig() argoConfig {
	return argoConfig{BearerToken: a.cluster.Admin.Token, DisableCompression: true, TLS: argoTLS{CAData: a.cluster.Config(a.cluster.Admin).CAData}}
}

func (a argoCD) addCluster(name, server string, config argoConfig) {
	_, err := a.cluster.Client.CoreV1().Secrets(a.namespace).Create(a.t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"argocd.argoproj.io/secret-type": "cluster"}},
		StringData: map[string]string{"name": name, "server": server},
	}, metav1.CreateOptions{})
	harness.Must(a.t, err)
	a.setConfig(name, config)
}

func (a argoCD) secret(name string) *corev1.Secret {
	secret, err := a.cluster.Client.CoreV1().Secrets(a.namespace).Get(a.t.Context(), name, metav1.GetOptions{})
	harness.Must(a.t, err)
	return secret
}

func (a argoCD) config(name string) (config argoConfig) {
	harness.Must(a.t, json.Unmarshal(a.secret(name).Data["config"], &config))
	return config
}

func (a argoCD) setConfig(name string, config argoConfig) {
	secret := a.secret(name)
	var err error
	secret.Data["config"], err = json.Marshal(config)
	harness.Must(a.t, err)
	_, err = a.cluster.Client.CoreV1().Secrets(a.namespace).Update(a.t.Context(), secret, metav1.UpdateOptions{})
	harness.Must(a.t, err)
}

// restConfig reads a remote cluster's Secret as Argo CD does.
func (a argoCD) restConfig(name string) *rest.Config {
	stored := a.config(name)
	config := &rest.Config{
		Host:            string(a.secret(name).Data["server"]),
		BearerToken:     stored.BearerToken,
		TLSClientConfig: rest.TLSClientConfig{ServerName: stored.TLS.ServerName, CAData: stored.TLS.CAData},
	}
	if stored.ProxyURL != "" {
		proxy, err := url.Parse(stored.ProxyURL)
		harness.Must(a.t, err)
		config.Proxy = http.ProxyURL(proxy)
	}
	return config
}

// templates returns the pod templates of the controller, the repo server and the server.
func (a argoCD) templates() []corev1.PodTemplateSpec {
	set, err := a.cluster.Client.AppsV1().StatefulSets(a.namespace).Get(a.t.Context(), "argocd-application-controller", metav1.GetOptions{})
	harness.Must(a.t, err)
	deployments, err := a.cluster.Client.AppsV1().Deployments(a.namespace).List(a.t.Context(), metav1.ListOptions{})
	harness.Must(a.t, err)
	return []corev1.PodTemplateSpec{set.Spec.Template, deployments.Items[0].Spec.Template, deployments.Items[1].Spec.Template}
}

// finishRollout reports the pods restarted, as the controllers of a cluster with nodes would.
func (a argoCD) finishRollout() {
	const status = `{"status": {"observedGeneration": 2, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1}}`
	apps, ctx := a.cluster.Client.AppsV1(), a.t.Context()
	_, err := apps.StatefulSets(a.namespace).Patch(ctx, "argocd-application-controller", types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status")
	harness.Must(a.t, err)
	_, err = apps.Deployments(a.namespace).Patch(ctx, "argocd-server", types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status")
	harness.Must(a.t, err)
}

// command returns the arguments of "connect" or "disconnect" for this Argo CD.
func (a argoCD) command(verb string, flags ...string) []string {
	return append([]string{verb, "argocd", "--namespace=" + a.namespace}, flags...)
}

// connectCommand is command for the shared front.
func (a argoCD) connectCommand(c *broken, flags ...string) []string {
	return a.command("connect", append([]string{
		"--proxy-url=http://" + c.proxy.Address(), "--ca-file=" + writeFile(a.t, "ca.crt", string(c.front.CA())),
	}, flags...)...)
}
