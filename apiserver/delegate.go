package apiserver

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/authorization/path"
	"k8s.io/apiserver/pkg/authorization/union"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

// This file wires the same parts as the library's Delegating*Options. Those take
// only a kubeconfig's path, so they would miss --context, and they fail at start
// while the cluster is down, which is when Breakwater must come up.

const (
	trustConfigMap = "extension-apiserver-authentication"
	decisionTTL    = 10 * time.Second
	reviewTimeout  = 10 * time.Second
	trustRetry     = 5 * time.Second
)

func reviewClient(config *rest.Config) (kubernetes.Interface, error) {
	config = rest.CopyConfig(config)
	// Each request may need a review, so the default of 5 a second is too low.
	config.QPS, config.Burst = 200, 400
	return kubernetes.NewForConfig(config)
}

// followProxy follows the headers and client names of the cluster's aggregator.
// It returns once they are loaded, or false if ctx ends first.
func (s *Server) followProxy(ctx context.Context) bool {
	for {
		attempt, cancel := context.WithTimeout(ctx, reviewTimeout)
		err := s.proxy.RunOnce(attempt)
		cancel()
		if err == nil {
			go s.proxy.Run(ctx, 1)
			return true
		}
		klog.FromContext(ctx).Error(err, "The extension API waits for its authentication settings; its account needs the Role extension-apiserver-authentication-reader in kube-system")
		select {
		case <-ctx.Done():
			return false
		case <-time.After(trustRetry):
		}
	}
}

func delegateAuthentication(server *genericapiserver.Config, config *rest.Config) (*headerrequest.RequestHeaderAuthRequestController, error) {
	client, err := reviewClient(config)
	if err != nil {
		return nil, err
	}
	// The server runs each CA provider that it is given.
	followCA := func(purpose, key string) (dynamiccertificates.CAContentProvider, error) {
		ca, err := dynamiccertificates.NewDynamicCAFromConfigMapController(purpose, metav1.NamespaceSystem, trustConfigMap, key, client)
		if err != nil {
			return nil, err
		}
		return ca, server.Authentication.ApplyClientCert(ca, server.SecureServing)
	}
	clientCA, err := followCA("client-ca", "client-ca-file")
	if err != nil {
		return nil, err
	}
	proxyCA, err := followCA("request-header", "requestheader-client-ca-file")
	if err != nil {
		return nil, err
	}
	headers := headerrequest.NewRequestHeaderAuthRequestController(trustConfigMap, metav1.NamespaceSystem, client,
		"requestheader-username-headers", "requestheader-uid-headers", "requestheader-group-headers",
		"requestheader-extra-headers-prefix", "requestheader-allowed-names")
	server.Authentication.RequestHeaderConfig = &authenticatorfactory.RequestHeaderConfig{
		CAContentProvider:   proxyCA,
		UsernameHeaders:     headerrequest.StringSliceProviderFunc(headers.UsernameHeaders),
		UIDHeaders:          headerrequest.StringSliceProviderFunc(headers.UIDHeaders),
		GroupHeaders:        headerrequest.StringSliceProviderFunc(headers.GroupHeaders),
		ExtraHeaderPrefixes: headerrequest.StringSliceProviderFunc(headers.ExtraHeaderPrefixes),
		AllowedClientNames:  headerrequest.StringSliceProviderFunc(headers.AllowedClientNames),
	}
	server.Authentication.Authenticator, _, err = authenticatorfactory.DelegatingAuthenticatorConfig{
		Anonymous:                          &apiserver.AnonymousAuthConfig{Enabled: true},
		TokenAccessReviewClient:            client.AuthenticationV1(),
		TokenAccessReviewTimeout:           reviewTimeout,
		WebhookRetryBackoff:                options.DefaultAuthWebhookRetryBackoff(),
		CacheTTL:                           decisionTTL,
		ClientCertificateCAContentProvider: clientCA,
		RequestHeaderConfig:                server.Authentication.RequestHeaderConfig,
	}.New()
	return headers, err
}

func delegateAuthorization(server *genericapiserver.Config, config *rest.Config) error {
	config = rest.CopyConfig(config)
	config.Timeout = reviewTimeout
	client, err := reviewClient(config)
	if err != nil {
		return err
	}
	probes, err := path.NewAuthorizer([]string{"/healthz", "/livez", "/readyz"})
	if err != nil {
		return err
	}
	cluster, err := authorizerfactory.DelegatingAuthorizerConfig{
		SubjectAccessReviewClient: client.AuthorizationV1(),
		AllowCacheTTL:             decisionTTL,
		DenyCacheTTL:              decisionTTL,
		WebhookRetryBackoff:       options.DefaultAuthWebhookRetryBackoff(),
	}.New()
	if err != nil {
		return err
	}
	server.Authorization.Authorizer, err = union.New(
		// The aggregator's own health and discovery requests come as this group.
		union.NamedAuthorizer{AuthorizerName: "breakwater.dev/privileged-group", Authorizer: authorizerfactory.NewPrivilegedGroups(user.SystemPrivilegedGroup)},
		union.NamedAuthorizer{AuthorizerName: "breakwater.dev/probes", Authorizer: probes},
		union.NamedAuthorizer{AuthorizerName: "breakwater.dev/cluster", Authorizer: cluster},
	)
	return err
}
