package connect

import (
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// installation is the cluster and the namespace in which a GitOps agent runs.
type installation struct {
	config    *rest.Config
	client    kubernetes.Interface
	namespace string
}

func newInstallation(config *rest.Config, namespace string) (installation, error) {
	// At client-go's default of 5 requests a second, a fleet would take many minutes.
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = 100, 200
	client, err := kubernetes.NewForConfig(config)
	return installation{config: config, client: client, namespace: namespace}, err
}
