package harness

import (
	"context"
	"net/http"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Kubectl runs kubectl against config, with an empty cache.
func Kubectl(ctx context.Context, config *rest.Config, args ...string) (Output, error) {
	return runProgram(ctx, ProgramKubectl, config, args)
}

// Helm runs Helm against config, with an empty cache. A nil config suits commands that need no cluster.
func Helm(ctx context.Context, config *rest.Config, args ...string) (Output, error) {
	return runProgram(ctx, ProgramHelm, config, args)
}

func runProgram(ctx context.Context, program Program, config *rest.Config, args []string) (Output, error) {
	path, err := program.Path(ctx)
	if err != nil {
		return Output{}, err
	}
	return RunClient(ctx, config, path, args...)
}

// RunClient runs any program with KUBECONFIG set to config and a new, empty home, so that it meets
// neither the user's clusters nor an earlier run's discovery cache.
func RunClient(ctx context.Context, config *rest.Config, path string, args ...string) (Output, error) {
	home, err := os.MkdirTemp("", "client-")
	if err != nil {
		return Output{}, err
	}
	defer os.RemoveAll(home)
	if config == nil {
		// With no server at all, clients fall back to the pod's cluster or to localhost:8080.
		closed, err := ReservePort()
		if err != nil {
			return Output{}, err
		}
		defer closed.Release()
		config = &rest.Config{Host: "https://" + closed.Address(), BearerToken: "none"}
	}
	kubeconfig := filepath.Join(home, "kubeconfig")
	if err := WriteKubeconfig(kubeconfig, config); err != nil {
		return Output{}, err
	}
	command := Command(ctx, path, args...)
	command.Env = []string{"HOME=" + home, "KUBECONFIG=" + kubeconfig, "PATH=" + os.Getenv("PATH"), "TMPDIR=" + home, "GOGC=" + os.Getenv("GOGC"), raceOptions}
	return Run(command)
}

// WriteKubeconfig saves config's server, trust, proxy, credentials and impersonation.
func WriteKubeconfig(path string, config *rest.Config) error {
	cluster := &clientcmdapi.Cluster{
		Server:                   config.Host,
		TLSServerName:            config.ServerName,
		CertificateAuthority:     config.CAFile,
		CertificateAuthorityData: config.CAData,
		InsecureSkipTLSVerify:    config.Insecure,
	}
	if config.Proxy != nil {
		request, err := http.NewRequest(http.MethodGet, config.Host, nil)
		if err != nil {
			return err
		}
		proxy, err := config.Proxy(request)
		if err != nil {
			return err
		}
		if proxy != nil {
			cluster.ProxyURL = proxy.String()
		}
	}
	const name = "test"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {
			Token:                 config.BearerToken,
			ClientCertificateData: config.CertData,
			ClientKeyData:         config.KeyData,
			Exec:                  config.ExecProvider,
			Impersonate:           config.Impersonate.UserName,
			ImpersonateGroups:     config.Impersonate.Groups,
		}},
	}, path)
}
