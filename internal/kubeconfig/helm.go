package kubeconfig

import (
	"cmp"
	"os"
	"slices"
	"strconv"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// HelmContextVariable chooses Helm's context.
const HelmContextVariable = "HELM_KUBECONTEXT"

// HelmVariables are those with which Helm overrides the kubeconfig's cluster and credentials.
// HELM_KUBEASUSER and HELM_KUBEASGROUPS are not among them: they only add headers.
func HelmVariables() []string {
	return []string{
		HelmContextVariable, "HELM_KUBEAPISERVER", "HELM_KUBETOKEN", "HELM_KUBECAFILE",
		"HELM_KUBETLS_SERVER_NAME", "HELM_KUBEINSECURE_SKIP_TLS_VERIFY",
	}
}

// HelmDiffers reports whether the environment may send Helm elsewhere than kubectl.
func HelmDiffers() bool {
	return slices.ContainsFunc(HelmVariables(), func(name string) bool { return os.Getenv(name) != "" })
}

// ForHelm is ForUser with Helm's variables applied. As in Helm, a context that is given wins over the variable.
func ForHelm(path, context string) (User, error) {
	insecure, _ := strconv.ParseBool(os.Getenv("HELM_KUBEINSECURE_SKIP_TLS_VERIFY")) // Helm too takes anything else for false.
	return forUser(path, &clientcmd.ConfigOverrides{
		CurrentContext: cmp.Or(context, os.Getenv(HelmContextVariable)),
		AuthInfo:       clientcmdapi.AuthInfo{Token: os.Getenv("HELM_KUBETOKEN")},
		ClusterInfo: clientcmdapi.Cluster{
			Server:                os.Getenv("HELM_KUBEAPISERVER"),
			CertificateAuthority:  os.Getenv("HELM_KUBECAFILE"),
			TLSServerName:         os.Getenv("HELM_KUBETLS_SERVER_NAME"),
			InsecureSkipTLSVerify: insecure,
		},
	})
}
