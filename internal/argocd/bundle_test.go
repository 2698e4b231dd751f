package argocd

import (
	"errors"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// The binary of that commit wrote this ConfigMap.
func TestABundleOfReleaseB5d0ff6FollowsTheClustersCA(t *testing.T) {
	var released corev1.ConfigMap
	text, err := os.ReadFile("testdata/b5d0ff6/bundle.yaml")
	if err = errors.Join(err, yaml.UnmarshalStrict(text, &released)); err != nil {
		t.Fatal(err)
	}
	bundle := released.Data["ca.crt"]
	cas := pemCertificate.FindAllString(bundle, -1)
	if len(cas) != 2 {
		t.Fatalf("it has %d certificates", len(cas))
	}
	old, ours := cas[0], cas[1]
	for published, want := range map[string]string{old: bundle, old + clusterCA: old + clusterCA + ours, clusterCA: clusterCA + ours, "": bundle} {
		if got := currentBundle(released.Data, published, nil); got != want {
			t.Errorf("with the CAs\n%s\nit becomes\n%s", published, got)
		}
	}
}

func TestABundleKeepsACAThatBreakwaterDidNotMake(t *testing.T) {
	const retired, users = "-----BEGIN CERTIFICATE-----\nb2xk\n-----END CERTIFICATE-----\n", "-----BEGIN CERTIFICATE-----\ndXNlcg==\n-----END CERTIFICATE-----\n"
	for name, test := range map[string]struct{ key, serving, want string }{
		"by its key":              {key: users, want: clusterCA + users},
		"by the certificate":      {serving: users, want: clusterCA + users},
		"that it cannot pick out": {want: retired + users},
	} {
		if got := currentBundle(map[string]string{"ca.crt": retired + users, BundleOwnKey: test.key}, clusterCA, []byte(test.serving)); got != test.want {
			t.Errorf("%s: got\n%s", name, got)
		}
	}
}
