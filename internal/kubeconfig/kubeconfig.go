// Package kubeconfig chooses a cluster and the credentials for it.
package kubeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/version"
)

// ErrNoCluster says that there is no kubeconfig, or that it has no current context.
var ErrNoCluster = errors.New("no kubeconfig names a cluster: set --kubeconfig or KUBECONFIG, and --context if it has no current context")

// User is the kubeconfig context of the person or job that runs a command.
type User struct {
	Config             *rest.Config
	Context, Namespace string
	// Contexts names all contexts of the kubeconfig.
	Contexts []string
}

// ForUser chooses a cluster exactly as kubectl does. It prefers ~/.kube/config
// to the pod's service account, or a CI job would act on the cluster that runs it.
func ForUser(path, context string) (User, error) {
	return forUser(path, &clientcmd.ConfigOverrides{CurrentContext: context})
}

func forUser(path string, overrides *clientcmd.ConfigOverrides) (User, error) {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rulesFor(path), overrides)
	config, err := restConfig(loader)
	if err != nil {
		return User{}, err
	}
	raw, rawErr := loader.RawConfig()
	namespace, _, namespaceErr := loader.Namespace()
	return User{Config: config, Context: cmp.Or(overrides.CurrentContext, raw.CurrentContext), Namespace: namespace, Contexts: slices.Collect(maps.Keys(raw.Contexts))}, errors.Join(rawErr, namespaceErr)
}

// ForServer returns Breakwater's own account in a cluster that it fronts. It tries path,
// $KUBECONFIG, the pod's service account and ~/.kube/config, in that order. A file that
// is named and holds no cluster is an error, and never means the pod's own cluster.
func ForServer(path, context string) (*rest.Config, error) {
	config, err := findForServer(path, context)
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
	// The API server's flow control limits the rate.
	config.UserAgent, config.QPS = "breakwater/"+version.Get().GitVersion, -1
	return config, nil
}

func findForServer(path, context string) (*rest.Config, error) {
	if path == "" && context == "" && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		config, err := rest.InClusterConfig()
		if err == nil {
			return config, nil
		}
		if !errors.Is(err, rest.ErrNotInCluster) {
			return nil, fmt.Errorf("cannot read the pod's service account: mount its token, or set --kubeconfig: %w", err)
		}
	}
	rules := rulesFor(path)
	loaded, err := rules.Load()
	if err != nil {
		return nil, unreadable(err)
	}
	return restConfig(clientcmd.NewNonInteractiveClientConfig(*loaded, context, &clientcmd.ConfigOverrides{}, rules))
}

// Contexts returns the sorted names of the contexts that ForUser can choose from.
func Contexts(path string) ([]string, error) {
	loaded, err := rulesFor(path).Load()
	if err != nil {
		return nil, unreadable(err)
	}
	if len(loaded.Contexts) == 0 {
		return nil, ErrNoCluster
	}
	return slices.Sorted(maps.Keys(loaded.Contexts)), nil
}

func rulesFor(path string) *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	return rules
}

func restConfig(loader clientcmd.ClientConfig) (*rest.Config, error) {
	config, err := loader.ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, ErrNoCluster
	case err != nil:
		return nil, fmt.Errorf("cannot use the kubeconfig: check --kubeconfig and --context: %w", err)
	}
	return config, nil
}

func unreadable(err error) error {
	return fmt.Errorf("cannot read the kubeconfig: check --kubeconfig: %w", err)
}
