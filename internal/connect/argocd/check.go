package argocd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
	"breakwater.dev/breakwater/internal/diagnose/survey"
)

const needsFleet = "a Breakwater that follows Argo CD's Secrets (the chart's fleet.argocdNamespace)"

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
	return len(config.TLS.CertData) > 0 && !config.HasToken() && !config.RunsPlugin()
}

func errHasPath(server string) error {
	return fmt.Errorf("%q is not of the form https://HOST[:PORT], and an address with a path needs %s", server, needsFleet)
}

// validate fails for a cluster that this Breakwater could not serve as Argo CD has it.
func (c *connection) validate(cluster argocd.ManagedCluster) error {
	server, err := url.Parse(cluster.Server)
	switch {
	case err != nil || server.Scheme != "https" || server.Host == "" || server.User != nil:
		return errors.New("only a server that starts with https://, and has no user in it, can be proxied")
	case server.Path != "" && c.front.Single:
		return errHasPath(cluster.Server)
	}
	for _, secret := range cluster.Secrets {
		parsed, err := argocd.Parse(&secret)
		if err != nil {
			return err
		}
		if !cluster.IsLocal() && hasOnlyCertificate(parsed.Config) && c.front.Single {
			return fmt.Errorf(tokenSteps, nameOf(&secret), cluster.Server)
		}
	}
	return nil
}

// checkAll asks Breakwater for each cluster's schema as Argo CD would, and notes what it saw.
func (c *connection) checkAll(ctx context.Context) (err error) {
	var pods []connect.PodPort
	if c.front.Service != nil {
		if pods, err = c.ReadyPods(ctx, *c.front.Service); err != nil {
			return err
		}
	}
	filters := c.readFilters(ctx)
	var checks errgroup.Group
	var recording sync.Mutex
	checks.SetLimit(atOnce)
	for i, o := range c.plan.Sound() {
		checks.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, c.CheckTimeout)
			defer cancel()
			proxy := c.front.ProxyURL
			if len(pods) > 0 {
				// Each check has a forward of its own, since one connection's error ends a whole forward.
				if proxy, o.Failed = c.Forward(ctx, pods[i%len(pods)]); o.Failed != nil {
					o.Failed = fmt.Errorf("%w (--skip-check does without)", o.Failed)
					return nil
				}
			}
			var seen inspection
			if o.Detail, o.Failed = c.check(ctx, o.ManagedCluster, proxy, filters, &seen); o.Failed == nil {
				recording.Lock()
				defer recording.Unlock()
				c.seen[o] = seen
				fmt.Fprintf(c.Progress, "Checked %q through %s: %s\n", o.Server, c.front.ProxyURL, o.Detail)
			}
			return nil
		})
	}
	_ = checks.Wait() // A failure is in its cluster's outcome.
	return c.checkCapacity(ctx)
}

// inspection is what a cluster's check finds besides an answer.
type inspection struct {
	hooks    []string
	hooksErr error
	watches  int
}

// check tries each of a cluster's credentials, and inspects the cluster with them.
func (c *connection) check(ctx context.Context, cluster argocd.ManagedCluster, proxy *url.URL, filters survey.Agent, seen *inspection) (saw string, _ error) {
	for _, secret := range (byProxyURL{c.Namespace}).secrets(cluster) {
		config, err := c.argoConfig(ctx, &secret, *proxy)
		if err != nil {
			return "", err
		}
		saw, err = connect.Probe(ctx, config)
		if hasOnlyCertificate(parsed(&secret).Config) && connect.IsRefusal(err) {
			err = fmt.Errorf("%w; "+tokenSteps, err, nameOf(&secret), config.Host)
		} else if apierrors.IsNotFound(err) && strings.Count(config.Host, "/") > 2 {
			err = fmt.Errorf("%w; %w", err, errHasPath(config.Host))
		}
		if err != nil {
			return "", fmt.Errorf("the Breakwater at %s does not answer for %q, so it was not changed: %w", c.front.ProxyURL, cluster.Server, err)
		}
		// A list that fails here must not count as a load of Argo CD's.
		config.UserAgent = connect.FieldManager
		seen.watches = max(seen.watches, countWatches(ctx, config, parsed(&secret), filters))
		hooks, err := keptHooks(ctx, config, parsed(&secret))
		seen.hooks, seen.hooksErr = sortedSet(append(seen.hooks, hooks...)), cmp.Or(seen.hooksErr, err)
	}
	return saw, nil
}

// argoConfig is what Argo CD will use, but that it trusts Breakwater's CA alone, and reaches it at proxy.
func (c *connection) argoConfig(ctx context.Context, secret *corev1.Secret, proxy url.URL) (*rest.Config, error) {
	changed, err := c.connected(ctx, secret)
	if err != nil {
		return nil, err
	}
	cluster := parsed(changed)
	config, err := cluster.RESTConfig()
	if err != nil {
		return nil, err
	}
	if written, err := url.Parse(cluster.Config.ProxyURL); err == nil {
		proxy.User = written.User
	}
	config.Proxy, config.QPS = http.ProxyURL(&proxy), -1
	// The user agent chooses the form of the documents.
	config.UserAgent, config.WarningHandler = "argocd-check/"+connect.FieldManager, rest.NoWarnings{}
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
			config.BearerToken, err = c.TokenOf(ctx, controller)
		}
	}
	return config, err
}
