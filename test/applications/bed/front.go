package bed

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	fleet "breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// FrontOptions describes a release of Breakwater's chart. The zero value fronts Argo CD's own cluster with one replica.
type FrontOptions struct {
	// Fleet also fronts the clusters in Argo CD's Secrets.
	Fleet    bool
	Replicas int
	// Flags are added to those of "breakwater serve".
	Flags []string
}

// Front is Breakwater beside an Argo CD. A hub has room for one at a time.
type Front struct {
	Replicas []*harness.Breakwater
	// ProxyURL stands in for the Service: it gives new connections to the replicas in turn.
	ProxyURL *url.URL
	CA       []byte

	argo    *ArgoCD
	service *harness.Link
	proxies []string
}

// NewFront installs the chart's account and policies, and runs the replicas, for as long as the test lasts.
func (a *ArgoCD) NewFront(options FrontOptions) *Front {
	t := a.t
	t.Helper()
	flags := []string{"--ca-secret=breakwater/breakwater-ca", "--tls-san=" + fleet.ServerName, "--proxy-target=kubernetes.default.svc"}
	var values []string
	if options.Fleet {
		flags, values = append(flags, "--argocd-namespace="+a.Namespace), []string{"--set=fleet.argocdNamespace=" + a.Namespace}
	}
	account, err := a.Hub.BreakwaterAccount(t.Context())
	harness.Must(t, err)
	a.installChart(values)
	upstream := a.Hub.Config(account)
	upstream.Host = a.Own.Config.Host

	f := &Front{argo: a, CA: a.storeCA()}
	for i := range max(options.Replicas, 1) {
		port := harness.NewPort(t)
		replica := harness.NewBreakwater(t, a.Hub, harness.BreakwaterOptions{
			Upstream: upstream, Flags: slices.Concat(flags, []string{"--proxy-port=" + port.String()}, options.Flags),
		})
		t.Cleanup(func() {
			harness.Must(t, os.WriteFile(filepath.Join(t.ArtifactDir(), fmt.Sprintf("breakwater-%d.log", i)), []byte(replica.Log()), 0o600))
		})
		f.Replicas, f.proxies = append(f.Replicas, replica), append(f.proxies, "http://"+port.Address())
	}
	f.service, err = harness.StartLink(f.proxies[0])
	harness.Must(t, err)
	t.Cleanup(f.service.Close)
	f.service.Retarget(f.proxies...)
	f.ProxyURL = &url.URL{Scheme: "http", Host: f.service.Address()}
	return f
}

// storeCA fills the chart's Secret. A replica that finds it empty first waits for another to put the CA back.
func (a *ArgoCD) storeCA() []byte {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	harness.Must(a.t, err)
	ca, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: "breakwater-ca@1", NotBefore: time.Now().Add(-time.Hour)}, key)
	harness.Must(a.t, err)
	caPEM, caErr := certutil.EncodeCertificates(ca)
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	harness.Must(a.t, errors.Join(caErr, keyErr))
	a.Apply(a.t, fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: breakwater-ca, namespace: breakwater}, stringData: {ca.crt: %q, ca.key: %q}}", caPEM, keyPEM))
	return caPEM
}

// installChart applies what the chart has besides the workload. What Breakwater stores there goes when the test ends.
func (a *ArgoCD) installChart(values []string) {
	t := a.t
	rendered, err := harness.RenderChart(t.Context(), values...)
	harness.Must(t, err)
	objects, err := harness.ParseObjects(rendered)
	harness.Must(t, err)
	for _, object := range objects {
		switch object.GetKind() {
		case "ConfigMap":
			t.Cleanup(func() {
				harness.Must(t, a.clientFor(object).Delete(context.WithoutCancel(t.Context()), object.GetName(), metav1.DeleteOptions{}))
			})
			fallthrough
		case "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding":
			harness.Must(t, a.apply(t.Context(), object))
		}
	}
}

// Replace kills a replica and starts it with an empty cache, as a new pod would be. Meanwhile the others take its connections.
func (f *Front) Replace(replica int) {
	t := f.argo.t
	t.Helper()
	if others := slices.Delete(slices.Clone(f.proxies), replica, replica+1); len(others) > 0 {
		f.service.Retarget(others...)
	}
	process := f.Replicas[replica]
	process.Kill()
	harness.Must(t, os.RemoveAll(process.CacheDir))
	harness.Must(t, process.Start(t.Context()))
	f.service.Retarget(f.proxies...)
}

// Route sends Argo CD to a cluster through Breakwater, by the changes that the manual gives. Call it before Start.
func (a *ArgoCD) Route(c *Cluster, f *Front) {
	a.t.Helper()
	c.routed = true
	routed := rest.CopyConfig(c.Config)
	routed.CAData = slices.Concat(routed.CAData, f.CA)
	if c == a.Own {
		harness.Must(a.t, harness.WriteKubeconfig(a.kubeconfig, routed))
		routed = &rest.Config{Host: c.Server}
	} else if a.HasProxyURL() {
		routed.ServerName = fleet.ServerName
	}
	if a.HasProxyURL() {
		routed.Proxy = http.ProxyURL(f.ProxyURL)
	} else {
		a.setProxyVariables(f)
	}
	if c != a.Own || a.HasProxyURL() {
		a.putSecret(c, routed)
	}
}

func (a *ArgoCD) setProxyVariables(f *Front) {
	var direct []string
	for _, c := range a.clusters {
		if !c.routed {
			direct = append(direct, c.address())
		}
	}
	patch := fmt.Appendf(nil, `{"spec": {"template": {"spec": {"containers": [{"name": %q, "env": [
		{"name": "HTTPS_PROXY", "value": %q}, {"name": "NO_PROXY", "value": %q}]}]}}}}`, controllerName, f.ProxyURL, strings.Join(direct, ","))
	_, err := a.Hub.Client.AppsV1().StatefulSets(a.Namespace).Patch(a.t.Context(), controllerName, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	harness.Must(a.t, err)
}

// Breakwater runs the breakwater command against the hub, as an administrator.
func (a *ArgoCD) Breakwater(args ...string) (harness.Output, error) {
	binary, err := harness.BreakwaterBinary()
	if err != nil {
		return harness.Output{}, err
	}
	return harness.RunClient(a.t.Context(), a.Hub.Config(a.Hub.Admin), binary, args...)
}

// Connect runs "breakwater connect argocd" for remote clusters. Before Argo CD 2.14, the controller must then be restarted.
func (f *Front) Connect(flags ...string) (harness.Output, error) {
	ca := filepath.Join(f.argo.t.TempDir(), "ca.crt")
	if err := os.WriteFile(ca, f.CA, 0o600); err != nil {
		return harness.Output{}, err
	}
	return f.argo.Breakwater(append([]string{
		"connect", "argocd", "--namespace=" + f.argo.Namespace, "--proxy-url=" + f.ProxyURL.String(), "--ca-file=" + ca, "--wait=false",
	}, flags...)...)
}
