package connect

import (
	corev1 "k8s.io/api/core/v1"

	"breakwater.dev/breakwater/internal/argocd"
)

func configOf(secret corev1.Secret) (argocd.Config, error) {
	cluster, err := argocd.Parse(&secret)
	return cluster.Config, err
}
