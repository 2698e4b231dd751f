package app

import (
	"errors"
	"fmt"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/version"
)

// loadConfig tries --kubeconfig, $KUBECONFIG, the pod's service account and ~/.kube/config, in that order.
func loadConfig(kubeconfig, context string) (*rest.Config, error) {
	config, err := findConfig(kubeconfig, context)
	if err != nil {
		return nil, err
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the kubeconfig's server is not valid: %w", err)
	case server.Scheme != "https" || server.User != nil:
		// Whatever listens on plain HTTP, such as kubectl proxy, adds credentials of its own.
		return nil, fmt.Errorf("the kubeconfig's server is %s: callers' tokens go to it, so give an https:// address with no user in it", server.Redacted())
	}
	config.UserAgent = "breakwater/" + version.Get().GitVersion
	return config, nil
}

func findConfig(kubeconfig, context string) (*rest.Config, error) {
	if kubeconfig == "" && context == "" && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		config, err := rest.InClusterConfig()
		if err == nil {
			return config, nil
		}
		if !errors.Is(err, rest.ErrNotInCluster) {
			return nil, fmt.Errorf("cannot read the pod's service account: mount its token, or set --kubeconfig: %w", err)
		}
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	loaded, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("cannot read the kubeconfig: check --kubeconfig: %w", err)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*loaded, context, &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, errors.New("no kubeconfig names a cluster: set --kubeconfig or KUBECONFIG, and --context if it has no current context")
	case err != nil:
		return nil, fmt.Errorf("cannot use the kubeconfig: check --kubeconfig and --context: %w", err)
	}
	return config, nil
}
