package argocd

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func secretWith(server, config string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "argocd", Name: "cluster-1"},
		Data:       map[string][]byte{"server": []byte(server), "config": []byte(config), "namespaces": []byte("a, b,")},
	}
}

func TestParseReadsAsArgoCDDoes(t *testing.T) {
	cluster, err := Parse(secretWith("https://api.example.test/k8s/", "{\"BearerToken\": \"t\",\r\n \"later\": 1, \"tlsClientConfig\": {\"caData\": \"Y2E=\"}}\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	config, err := cluster.RESTConfig()
	if err != nil {
		t.Fatal(err)
	}
	const server = "https://api.example.test/k8s"
	if cluster.Name != server || config.Host != server || config.BearerToken != "t" || string(config.CAData) != "ca" || !slices.Equal(cluster.Namespaces, []string{"a", "b"}) {
		t.Errorf("got %+v", cluster)
	}
}

func TestAPluginIsNeverConfiguredAndHidesTheToken(t *testing.T) {
	for _, plugin := range []string{`"execProviderConfig": {"command": "plugin"}`, `"awsAuthConfig": {"clusterName": "eks"}`} {
		cluster, err := Parse(secretWith("https://api.example.test", `{"bearerToken": "unused", `+plugin+`}`))
		if err != nil {
			t.Fatal(err)
		}
		if config, err := cluster.RESTConfig(); err != nil || config.ExecProvider != nil || config.BearerToken != "" || !cluster.Config.RunsPlugin() {
			t.Errorf("%s gives %v, %v", plugin, config, err)
		}
	}
}

func TestErrorsNameTheCauseAndQuoteNoCredential(t *testing.T) {
	for config, want := range map[string]string{
		`{"bearerToken": 271828}`:  "bearerToken has the wrong type",
		`{"bearerToken": "271828"`: "at byte 24",
		`["271828"]`:               "it has the wrong type",
		"\ufeff{}":                 "byte order mark",
		`{"tlsClientConfig": {"keyData": "271828!"}}`: "base64",
		`{"proxyUrl": "ftp://user:271828@proxy"}`:     "proxyUrl",
		`{"proxyUrl": "http://user:271828@proxy:x"}`:  "proxyUrl",
	} {
		cluster, err := Parse(secretWith("https://user:271828@api.example.test", config))
		if err == nil {
			_, err = cluster.RESTConfig()
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "271828") || cluster.Name != "cluster-1" {
			t.Errorf("%s gives the name %q and the error %v, want %q", config, cluster.Name, err, want)
		}
	}
}

func TestUndoKeepsLaterChanges(t *testing.T) {
	record := Record{Before: Route{ProxyURL: "http://old"}, After: Route{ProxyURL: "http://front", ServerName: "front"}, AddedCA: "added"}
	got := record.Undo(Route{ProxyURL: "http://front", ServerName: "edited", CAData: "own added"})
	if want := (Route{ProxyURL: "http://old", ServerName: "edited", CAData: "own "}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
