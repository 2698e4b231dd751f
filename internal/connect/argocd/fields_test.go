package argocd

import (
	"strings"
	"testing"
)

func TestFieldsAreSharedAndHoldNoCredential(t *testing.T) {
	plan := &Plan{}
	for name, config := range map[string]string{
		"a": `{"bearerToken": "s3cret", "tlsClientConfig": {` + caData("CA of a") + `}}`,
		"b": `{"tlsClientConfig": {"keyData": "s3cretAA"}}`,
		"c": `{"proxyUrl": "http://corporate:3128"}`,
	} {
		secret := mustConnect(t, remote(config), "front")
		secret.Name = name
		plan.addFields(&secret, false)
	}
	var out strings.Builder
	plan.WriteFields(&out)
	for text, want := range map[string]int{"s3cret": 0, "CA of a": 0, "proxyUrl: http://front:8080": 2, "corporate": 1} {
		if got := strings.Count(out.String(), text); got != want {
			t.Errorf("%q is there %d times, want %d:\n%s", text, got, want, &out)
		}
	}
}
