package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/internal/argocd"
)

const needsFleet = "a front that follows Argo CD's Secrets (the chart's fleet.argocdNamespace)"

const tokenSteps = `the %s holds only a client certificate, which passes only through ` + needsFleet + `.
Use one, or give Argo CD a token. In the cluster %q:
  kubectl -n kube-system create serviceaccount argocd-manager
  kubectl create clusterrolebinding argocd-manager --serviceaccount=kube-system:argocd-manager --clusterrole=ROLE
  kubectl create -f - <<< '{"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
    "metadata": {"name": "argocd-manager", "namespace": "kube-system", "annotations": {"kubernetes.io/service-account.name": "argocd-manager"}}}'
  kubectl -n kube-system get secret argocd-manager -o go-template='{{.data.token | base64decode}}'
ROLE is what the certificate has now, often cluster-admin. In the Secret's config, set bearerToken to that token and
remove certData and keyData. Then run this again`

func hasOnlyCertificate(config argocd.Config) bool {
	return config.HasCertificate() && !config.HasToken() && !config.RunsPlugin()
}

func errHasPath(server string) error {
	return fmt.Errorf("%q is not of the form https://HOST[:PORT], and an address with a path needs %s", server, needsFleet)
}

// validate fails for a cluster that this front could not serve as Argo CD has it.
func (c *connection) validate(cluster Cluster) error {
	server, err := url.Parse(cluster.Server)
	switch {
	case err != nil || server.Scheme != "https" || server.Host == "" || server.User != nil:
		return errors.New("only a server that starts with https://, and has no user in it, can be proxied")
	case server.Path != "" && c.front.single:
		return errHasPath(cluster.Server)
	}
	for _, secret := range cluster.secrets {
		config, err := configOf(secret)
		if err != nil {
			return err
		}
		if !cluster.isLocal() && hasOnlyCertificate(config) && c.front.single {
			return fmt.Errorf(tokenSteps, nameOf(secret), cluster.Server)
		}
	}
	return nil
}

// checkAll asks the front for each cluster's schema as Argo CD would, and notes what it saw.
func (c *connection) checkAll(ctx context.Context) (err error) {
	var pods []podPort
	if c.front.service != nil {
		if pods, err = c.readyPods(ctx, *c.front.service); err != nil {
			return err
		}
	}
	var checks errgroup.Group
	var printing sync.Mutex
	checks.SetLimit(atOnce)
	for i, o := range c.plan.outcomes {
		if o.failed != nil {
			continue
		}
		checks.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, c.CheckTimeout)
			defer cancel()
			proxy := c.front.ProxyURL
			if len(pods) > 0 {
				// Each check has a forward of its own, since one connection's error ends a whole forward.
				pod := pods[i%len(pods)]
				if proxy, o.failed = c.forward(ctx, pod); o.failed != nil {
					o.failed = fmt.Errorf("forwarding a port of the pod %s (--skip-check does without): %w", pod.pod, o.failed)
					return nil
				}
			}
			if o.detail, o.failed = c.check(ctx, o.Cluster, proxy); o.failed == nil {
				printing.Lock()
				defer printing.Unlock()
				fmt.Fprintf(c.Progress, "Checked %q through %s: %s\n", o.Server, c.front.ProxyURL, o.detail)
			}
			return nil
		})
	}
	return checks.Wait()
}

// check tries each of a cluster's credentials.
func (c *connection) check(ctx context.Context, cluster Cluster, proxy *url.URL) (saw string, err error) {
	secrets := cluster.secrets
	if len(secrets) == 0 {
		secrets = []corev1.Secret{c.localSecret()}
	}
	for _, secret := range secrets {
		config, err := c.argoConfig(ctx, secret)
		if err != nil {
			return "", err
		}
		config.Proxy = http.ProxyURL(proxy)
		if saw, err = probe(ctx, config); err != nil {
			return "", fmt.Errorf("the front at %s does not answer for %q, so it was not changed: %w", c.front.ProxyURL, cluster.Server, explain(err, config, secret))
		}
	}
	return saw, nil
}

// argoConfig is what Argo CD will use, but that it trusts the front's CA alone.
func (c *connection) argoConfig(ctx context.Context, secret corev1.Secret) (*rest.Config, error) {
	changed, err := connected(secret, c.front, c.byEnvironment)
	if err != nil {
		return nil, err
	}
	cluster, err := argocd.Parse(changed)
	if err != nil {
		return nil, err
	}
	config, err := cluster.RESTConfig()
	if err != nil {
		return nil, err
	}
	// The user agent chooses the form of the documents.
	config.UserAgent, config.WarningHandler = "argocd-check/"+fieldManager, rest.NoWarnings{}
	if cluster.Config.TLS.Insecure {
		config.ServerName = cmp.Or(c.front.ServerName, config.ServerName)
	}
	config.Insecure, config.CAData = false, c.front.CA
	if !cluster.IsLocal() {
		if cluster.Config.RunsPlugin() {
			config.BearerToken = c.Token
		}
		return config, nil
	}

	// In a pod, Argo CD takes all but a token from its surroundings.
	controller, err := c.controller(c.workloads)
	if err != nil {
		return nil, err
	}
	own, err := c.ownAddress(ctx, controller)
	if err != nil {
		return nil, err
	}
	config.Host, config.TLSClientConfig = own.String(), rest.TLSClientConfig{CAData: c.front.CA}
	if !cluster.Config.HasToken() {
		if config.BearerToken = c.Token; c.Token == "" {
			if config.BearerToken, err = c.tokenOf(ctx, controller); err != nil {
				return nil, fmt.Errorf("getting a token of Argo CD's controller for the check (or give --token-file): %w", err)
			}
		}
	}
	return config, nil
}

func (a *installation) tokenOf(ctx context.Context, controller workload) (string, error) {
	const shortestLifetime = 600
	request, err := a.client.CoreV1().ServiceAccounts(a.namespace).CreateToken(ctx,
		cmp.Or(controller.template.Spec.ServiceAccountName, "default"),
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: ptr.To[int64](shortestLifetime)}},
		metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return request.Status.Token, nil
}
