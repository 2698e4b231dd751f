package private

import (
	"cmp"
	"os"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Target is the private front as its command sees it.
type Target struct {
	URL string
	CA  []byte
	// Context and Namespace are the user's own, so that a command behaves as it would without the front.
	Context, Namespace string
}

// Environment writes into dir a kubeconfig that leads to target and holds none
// of the user's credentials. It returns this process's environment, pointed there.
func (g Gate) Environment(dir string, target Target) ([]string, error) {
	name, path := cmp.Or(target.Context, "breakwater"), filepath.Join(dir, "kubeconfig")
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: target.Namespace}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: target.URL, CertificateAuthorityData: target.CA}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: g.token}},
	}, path)
	// kubectl and Helm cache discovery by port. That would leave a folder behind at
	// each run, and one day serve another cluster's.
	return append(os.Environ(), "KUBECONFIG="+path, "KUBECACHEDIR="+filepath.Join(dir, "cache")), err
}
