package exec

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"breakwater.dev/breakwater/internal/kubeconfig"
)

// target is a private front as its command sees it. One with no URL could not start.
type target struct {
	URL string
	CA  []byte
	// User gives the names of the context and the namespace, so that a command behaves as it would without Breakwater.
	kubeconfig.User
}

// environment writes into dir a kubeconfig that leads to Breakwater and holds none of the user's
// credentials. It returns this process's environment, pointed there. A second front, if there
// is one, is for Helm.
func (g gate) environment(dir string, fronts []*privateFront) ([]string, error) {
	to := fronts[0].target
	config, path := clientcmdapi.NewConfig(), filepath.Join(dir, "kubeconfig")
	config.CurrentContext = cmp.Or(to.Context, "breakwater")
	g.addContext(config, config.CurrentContext, to)

	// These would take Helm round the front, or give the front a token that is not its own.
	environment := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(kubeconfig.HelmVariables(), name)
	})
	for _, helm := range fronts[1:] {
		name := cmp.Or(helm.target.Context, "helm")
		if name == config.CurrentContext {
			name += "-helm"
		}
		g.addContext(config, name, helm.target)
		environment = append(environment, kubeconfig.HelmContextVariable+"="+name)
	}
	// A command that picks another context is told why that cannot work, and not that there is no such context.
	for _, name := range to.Contexts {
		if config.Contexts[name] == nil && to.URL != "" {
			g.addContext(config, name, target{URL: to.URL, CA: to.CA})
			config.AuthInfos[name].Token = otherContextToken
		}
	}
	// kubectl and Helm cache discovery by port. That would leave a folder behind at
	// each run, and one day serve another cluster's.
	return append(environment, "KUBECONFIG="+path, "KUBECACHEDIR="+filepath.Join(dir, "cache")), clientcmd.WriteToFile(*config, path)
}

// addContext leaves out a front that could not start. A client that needs it then
// fails for want of its context, and does not fall back to another cluster.
func (g gate) addContext(config *clientcmdapi.Config, name string, to target) {
	if to.URL == "" {
		return
	}
	config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name, Namespace: to.Namespace}
	config.Clusters[name] = &clientcmdapi.Cluster{Server: to.URL, CertificateAuthorityData: to.CA}
	config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: g.token}
}
