package connect

import (
	"net/url"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/certs"
)

func TestOwnersAreNamed(t *testing.T) {
	labelled := func(key, value string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Labels: map[string]string{key: value}}
	}
	for want, object := range map[string]metav1.ObjectMeta{
		// "argocd cluster add" marks its own Secrets so.
		"":                          {Annotations: map[string]string{"managed-by": "argocd.argoproj.io"}},
		`the ExternalSecret "prod"`: {OwnerReferences: []metav1.OwnerReference{{Kind: "ExternalSecret", Name: "prod"}}},
		"External Secrets":          {Annotations: map[string]string{"reconcile.external-secrets.io/data-hash": "1"}},
		"an Argo CD Application":    {Annotations: map[string]string{"argocd.argoproj.io/tracking-id": "clusters:/Secret:argocd/prod"}},
		"Cluster API":               labelled("cluster.x-k8s.io/cluster-name", "prod"),
		"Flux":                      labelled("kustomize.toolkit.fluxcd.io/name", "clusters"),
		"Helm":                      labelled("app.kubernetes.io/managed-by", "Helm"),
		"Terraform":                 {ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "kubectl"}, {Manager: "Terraform"}}},
	} {
		if got := ownerOf(object); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFieldsAreSharedAndHoldNoCredential(t *testing.T) {
	plan := &Plan{}
	for name, config := range map[string]string{
		"a": `{"bearerToken": "s3cret", "tlsClientConfig": {` + caData("CA of a") + `}}`,
		"b": `{"tlsClientConfig": {"keyData": "s3cretAA"}}`,
		"c": `{"proxyUrl": "http://corporate:3128"}`,
	} {
		secret := mustConnect(t, remote(config), "front")
		secret.Name = name
		if err := plan.addFields(&secret); err != nil {
			t.Fatal(err)
		}
	}
	var out strings.Builder
	plan.WriteFields(&out)
	for text, want := range map[string]int{"s3cret": 0, "CA of a": 0, "proxyUrl: http://front:8080": 2, "corporate": 1} {
		if got := strings.Count(out.String(), text); got != want {
			t.Errorf("%q is there %d times, want %d:\n%s", text, got, want, &out)
		}
	}
}

func TestARouteMadeByHandIsUndone(t *testing.T) {
	provider, err := certs.SelfSigned(t.Context(), "", certs.Leaf{})
	if err != nil {
		t.Fatal(err)
	}
	const own = "-----BEGIN CERTIFICATE-----\nb3du\n-----END CERTIFICATE-----\n"
	asSavedOnWindows := strings.TrimSpace(strings.ReplaceAll(string(provider.CABundle()), "\n", "\r\n"))
	named := Front{ProxyURL: &url.URL{Scheme: "http", Host: "breakwater.breakwater.svc"}}
	// The Services are gone, as after an uninstall.
	fronts := recogniser{known: []Front{named}, asked: []string{"breakwater.breakwater.svc.cluster.local:8080", "gone.elsewhere.svc:8080", "egress.proxies.svc:3128"}}
	for route, want := range map[argocd.Route]argocd.Route{
		{ProxyURL: "http://breakwater.breakwater.svc.cluster.local:8080", ServerName: "breakwater.breakwater.svc", CAData: own + asSavedOnWindows}: {CAData: own},
		{ProxyURL: "http://gone.elsewhere.svc:8080", ServerName: "gone.elsewhere.svc", CAData: asSavedOnWindows}:                                   {},
	} {
		front, found := fronts.frontOf(t.Context(), route)
		if got := withoutFront(route, front); !found || got != want {
			t.Errorf("%s: found: %v, and it becomes %+v", route.ProxyURL, found, got)
		}
	}
	if _, found := fronts.frontOf(t.Context(), argocd.Route{ProxyURL: "http://egress.proxies.svc:3128", CAData: asSavedOnWindows}); found {
		t.Error("another proxy was taken for Breakwater")
	}
}
