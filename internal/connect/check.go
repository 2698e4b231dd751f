package connect

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
)

const tokenSteps = `the Secret %[1]s/%[2]s holds only a client certificate, which cannot pass through the front. Give Argo CD a token.
In the cluster %[3]q:
  kubectl -n kube-system create serviceaccount argocd-manager
  kubectl create clusterrolebinding argocd-manager --serviceaccount=kube-system:argocd-manager --clusterrole=ROLE
  kubectl create -f - <<< '{"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
    "metadata": {"name": "argocd-manager", "namespace": "kube-system", "annotations": {"kubernetes.io/service-account.name": "argocd-manager"}}}'
  kubectl -n kube-system get secret argocd-manager -o go-template='{{.data.token | base64decode}}'
ROLE is what the certificate has now, often cluster-admin. In the Secret's config, set bearerToken to that token and
remove certData and keyData. Then run this again`

// Validate fails for a cluster that no front could serve as Argo CD has it.
func (c Cluster) Validate() error {
	server, err := url.Parse(c.Server)
	if err != nil || server.Scheme != "https" || server.Path != "" {
		return fmt.Errorf("only an address of the form https://HOST[:PORT] can be proxied, not %q: change the cluster's server to the front's instead", c.Server)
	}
	for _, secret := range c.secrets {
		config, err := configOf(secret)
		if err != nil {
			return err
		}
		if !c.isLocal() && len(config.TLS.CertData) > 0 && !config.hasToken() && !config.runsPlugin() {
			return fmt.Errorf(tokenSteps, secret.Namespace, secret.Name, c.Server)
		}
	}
	return nil
}

// Check asks the front for the schema as Argo CD would, with each of the
// cluster's credentials, and says what it saw. token, if any, stands in for
// credentials that come from a plugin: a command found in a Secret is never run.
func (a *ArgoCD) Check(ctx context.Context, cluster Cluster, front Front, token string, out io.Writer) error {
	ctx, stopForwarding := context.WithCancel(ctx)
	defer stopForwarding()
	proxy, err := a.reach(ctx, front)
	if err != nil {
		return err
	}
	secrets := cluster.secrets
	if len(secrets) == 0 {
		secrets = []corev1.Secret{a.localSecret()}
	}
	for _, secret := range secrets {
		config, err := a.argoConfig(ctx, secret, front, token)
		if err != nil {
			return err
		}
		config.Proxy = http.ProxyURL(proxy)
		saw, err := probe(ctx, config)
		if err != nil {
			return fmt.Errorf("the front at %s does not answer for %q, so nothing was changed: %w", front.ProxyURL, cluster.Server, explain(err, config.Host))
		}
		fmt.Fprintf(out, "Checked %q through %s: %s\n", cluster.Server, front.ProxyURL, saw)
	}
	return nil
}

// argoConfig is what Argo CD will use, but that it trusts the front's CA alone.
func (a *ArgoCD) argoConfig(ctx context.Context, secret corev1.Secret, front Front, token string) (*rest.Config, error) {
	stored, err := configOf(secret)
	if err != nil {
		return nil, err
	}
	config := &rest.Config{
		Host:            serverOf(secret),
		Username:        stored.Username,
		Password:        stored.Password,
		BearerToken:     stored.BearerToken,
		TLSClientConfig: rest.TLSClientConfig{CAData: front.CA, ServerName: cmp.Or(front.ServerName, stored.TLS.ServerName)},
		UserAgent:       fieldManager,
		WarningHandler:  rest.NoWarnings{},
	}
	if config.Host != InCluster {
		if stored.runsPlugin() {
			config.Username, config.Password, config.BearerToken = "", "", token
		}
		return config, nil
	}

	// In a pod, the address is that of the "kubernetes" Service, and is sent with no server name.
	service, err := a.client.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("finding the API server's address inside the cluster: %w", err)
	}
	config.Host = "https://" + net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(int(service.Spec.Ports[0].Port)))
	config.ServerName = ""
	if !stored.hasToken() {
		if config.BearerToken = token; token == "" {
			config.BearerToken, err = a.controllerToken(ctx)
		}
	}
	return config, err
}

func (a *ArgoCD) controllerToken(ctx context.Context) (string, error) {
	workloads, err := a.workloads(ctx)
	if err != nil {
		return "", err
	}
	at := slices.IndexFunc(workloads, func(w workload) bool { return w.Labels[componentLabel] == controllerComponent })
	if at < 0 {
		return "", a.errNotFound()
	}
	const shortestLifetime = 600
	request, err := a.client.CoreV1().ServiceAccounts(a.namespace).CreateToken(ctx,
		cmp.Or(workloads[at].template.Spec.ServiceAccountName, "default"),
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: ptr.To[int64](shortestLifetime)}},
		metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("getting a token of Argo CD's controller for the check (or give --token-file): %w", err)
	}
	return request.Status.Token, nil
}

func probe(ctx context.Context, config *rest.Config) (saw string, err error) {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return "", err
	}
	review, err := client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if config.BearerToken == "" && config.Username == "" && (apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err)) {
		return "the API server answers. The cluster's credentials were NOT tried: its Secret holds no token (give one with --token-file)", nil
	}
	if err != nil {
		return "", err
	}
	schema, err := client.Discovery().RESTClient().Get().AbsPath("/openapi/v2").
		SetHeader("Accept", "application/com.github.proto-openapi.spec.v2@v1.0+protobuf").Stream(ctx)
	if err == nil {
		defer schema.Close()
		_, err = io.Copy(io.Discard, schema)
	}
	if err != nil {
		return "", fmt.Errorf("reading /openapi/v2: %w", err)
	}
	return fmt.Sprintf("%q can read the schema", review.Status.UserInfo.Username), nil
}

// explain adds the remedy to the errors that have one.
func explain(err error, server string) error {
	var wrongName x509.HostnameError
	var wrongCA x509.UnknownAuthorityError
	var transport *url.Error
	switch {
	case errors.As(err, &wrongName):
		return fmt.Errorf("%w; add %s to the front's certificate (the chart's tls.extraNames)", err, wrongName.Host)
	case errors.As(err, &wrongCA):
		return fmt.Errorf("%w; give the CA of the front's certificate with --ca-file", err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("%w; the token has expired, or this front serves another cluster", err)
	// net/http reports a refused CONNECT by its status text alone.
	case errors.As(err, &transport) && transport.Err.Error() == http.StatusText(http.StatusForbidden):
		return fmt.Errorf("it refuses a tunnel to %q; if that is the cluster it fronts, add the address to its --proxy-target (the chart's proxyTargets)", server)
	}
	return err
}
