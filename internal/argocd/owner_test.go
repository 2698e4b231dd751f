package argocd

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOwnersAreNamed(t *testing.T) {
	labelled := func(key, value string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Labels: map[string]string{key: value}}
	}
	for want, object := range map[string]metav1.ObjectMeta{
		// "argocd cluster add" marks its own Secrets so.
		"":                                {Annotations: map[string]string{"managed-by": "argocd.argoproj.io"}, ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "argocd-server"}}},
		"ExternalSecret prod":             {OwnerReferences: []metav1.OwnerReference{{Kind: "ExternalSecret", Name: "prod"}}},
		"External Secrets":                {Annotations: map[string]string{"reconcile.external-secrets.io/data-hash": "1"}},
		"Argo CD Application clusters":    {Annotations: map[string]string{"argocd.argoproj.io/tracking-id": "clusters:/Secret:argocd/prod"}},
		"release or Application clusters": labelled("app.kubernetes.io/instance", "clusters"),
		"Cluster API":                     labelled("cluster.x-k8s.io/cluster-name", "prod"),
		"Flux Kustomization clusters":     labelled("kustomize.toolkit.fluxcd.io/name", "clusters"),
		"Helm":                            labelled("app.kubernetes.io/managed-by", "Helm"),
		"Terraform":                       {ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "kubectl"}, {Manager: "Terraform"}}},
	} {
		if got := OwnerOf(&object); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
