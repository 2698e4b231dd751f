package main

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/client-go/tools/clientcmd"

	"breakwater.dev/breakwater/internal/app"
)

// loadUser chooses a cluster exactly as kubectl and Helm do. Unlike "serve", it
// prefers ~/.kube/config to the pod's account, or a CI job would act on the
// cluster that runs it.
func loadUser(kubeconfig, context string) (app.User, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return app.User{}, errors.New("no kubeconfig names a cluster: set --kubeconfig or KUBECONFIG, and --context if it has no current context")
	}
	if err != nil {
		return app.User{}, fmt.Errorf("cannot use the kubeconfig: check --kubeconfig and --context: %w", err)
	}
	raw, rawErr := loader.RawConfig()
	namespace, _, namespaceErr := loader.Namespace()
	return app.User{Config: config, Context: cmp.Or(context, raw.CurrentContext), Namespace: namespace}, errors.Join(rawErr, namespaceErr)
}
