package argocd

import (
	"testing"
)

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
