package argocd

import (
	"encoding/base64"
	"errors"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

func frontNamed(name string) connect.Front {
	return connect.Front{Breakwater: argocd.Breakwater{ProxyURL: &url.URL{Scheme: "http", Host: name + ":8080"}, ServerName: name, CA: []byte("CA of " + name + "\n")}}
}

func remote(config string) corev1.Secret {
	return corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "prod", ResourceVersion: "1"},
		Data:       map[string][]byte{"server": []byte("https://prod.test"), "config": []byte(config)},
	}
}

func caData(text string) string {
	return `"caData": "` + base64.StdEncoding.EncodeToString([]byte(text)) + `"`
}

func mustConnect(t *testing.T, secret corev1.Secret, front string) corev1.Secret {
	t.Helper()
	changed, err := connected(&secret, frontNamed(front), byProxyURL{})
	if err != nil {
		t.Fatal(err)
	}
	return *changed
}

func mustDisconnect(t *testing.T, secret corev1.Secret) *corev1.Secret {
	t.Helper()
	changed, err := disconnected(t.Context(), &secret, &argocd.Routes{})
	if err != nil {
		t.Fatal(err)
	}
	return changed
}

func wantConfig(t *testing.T, secret *corev1.Secret, want string) {
	t.Helper()
	sorted := func(config []byte) string {
		text, err := yaml.JSONToYAML(config)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	if diff := cmp.Diff(sorted([]byte(want)), sorted(secret.Data["config"])); diff != "" {
		t.Error(diff)
	}
}

func TestDisconnectRestoresTheConfig(t *testing.T) {
	for _, config := range []string{
		`{}`,
		`{"bearerToken": "t0ken", "future": {"n": 12345678901234567890}, "tlsClientConfig": {"other": 1, ` + caData("no final newline") + `}}`,
		"{\r\n\"proxyUrl\": \"http://corporate:3128\",\r\n\"tlsClientConfig\": {\"serverName\": \"kubernetes\"}\r\n}\r\n",
		`{"tlsClientConfig": {` + caData("own\nCA of first\n") + `}}`,
	} {
		once := mustConnect(t, remote(config), "first")
		if diff := cmp.Diff(once, mustConnect(t, once, "first")); diff != "" {
			t.Errorf("a second connect changed:\n%s", diff)
		}
		if strings.Contains(once.Annotations[argocd.RecordAnnotation], "t0ken") {
			t.Error("the record holds the token")
		}
		wantConfig(t, mustDisconnect(t, once), config)
		wantConfig(t, mustDisconnect(t, mustConnect(t, once, "second")), config)
	}
}

func TestDisconnectKeepsWhatChangedSince(t *testing.T) {
	secret := mustConnect(t, remote(`{"bearerToken": "old", "tlsClientConfig": {`+caData("old\n")+`}}`), "front")
	secret.Data["config"] = []byte(`{"bearerToken": "new", "proxyUrl": "http://chosen", "tlsClientConfig": {"serverName": "front", ` + caData("new\nCA of front\n") + `}}`)
	wantConfig(t, mustDisconnect(t, secret), `{"bearerToken": "new", "proxyUrl": "http://chosen", "tlsClientConfig": {`+caData("new\n")+`}}`)
}

func TestConnectFollowsArgoCDsReadingOfTheConfig(t *testing.T) {
	secret := mustConnect(t, remote(`{"proxyURL": "http://front:8080", "tlsClientConfig": {"insecure": true}, "x": 1}`), "front")
	wantConfig(t, mustDisconnect(t, secret), `{"tlsClientConfig": {"insecure": true}, "x": 1}`)
	secret = mustConnect(t, secret, "other")
	wantConfig(t, &secret, `{"proxyUrl": "http://other:8080", "tlsClientConfig": {"insecure": true}, "x": 1}`)
}

func TestACreatedSecretGoesUnlessSomeoneHasBuiltOnIt(t *testing.T) {
	secret := mustConnect(t, localSecret("argocd"), "front")
	if left := mustDisconnect(t, secret); !isBare(left) {
		t.Errorf("it stays as %v", left)
	}
	secret.Labels["env"] = "hub"
	left := mustDisconnect(t, secret)
	if isBare(left) {
		t.Error("a labelled Secret would be deleted")
	}
	wantConfig(t, left, `{}`)
}

func TestConnectRefusesWhatItCouldNotUndo(t *testing.T) {
	annotated := func(record string) corev1.Secret {
		secret := remote(`{}`)
		secret.Annotations = map[string]string{argocd.RecordAnnotation: record}
		return secret
	}
	for want, secret := range map[string]corev1.Secret{
		"may hold a password": remote(`{"proxyUrl": "http://me:s3cret@proxy"}`),
		"is not valid":        remote(`{"bearerToken": "s3cret",}`),
		"newer breakwater":    annotated(`{"version": 2}`),
		"is damaged":          annotated(`{`),
	} {
		if _, err := connected(&secret, frontNamed("front"), byProxyURL{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// The binary of that commit connected these Secrets.
func TestAConnectionOfRelease7b01cb3IsUndone(t *testing.T) {
	read := func(name string) (secret corev1.Secret) {
		text, err := os.ReadFile("testdata/7b01cb3/" + name)
		if err = errors.Join(err, yaml.Unmarshal(text, &secret)); err != nil {
			t.Fatal(err)
		}
		return secret
	}
	before := `{"bearerToken": "token", "proxyUrl": "http://corporate.test:3128", "tlsClientConfig": {"serverName": "kubernetes", ` + caData("own CA") + `}}`
	wantConfig(t, mustDisconnect(t, read("remote.json")), before)
	wantConfig(t, mustDisconnect(t, mustConnect(t, read("remote.json"), "another")), before)

	created := read("created.json")
	if r, err := argocd.RecordOf(&created); err != nil || !r.Created || !isBare(mustDisconnect(t, created)) {
		t.Errorf("the Secret that it created would stay: %+v, %v", r, err)
	}
}
