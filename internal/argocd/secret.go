package argocd

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

const (
	// TypeLabel has the value "cluster" on a cluster's Secret, and Selector selects those Secrets.
	TypeLabel = "argocd.argoproj.io/secret-type"
	Selector  = TypeLabel + "=cluster"
	// RefreshAnnotation holds a time in RFC 3339. Argo CD reloads a cluster that it last loaded before that time.
	RefreshAnnotation = "argocd.argoproj.io/refresh"

	// InCluster is Argo CD's address for the cluster in which it runs, and InClusterName is its default name.
	InCluster     = "https://kubernetes.default.svc"
	InClusterName = "in-cluster"
)

// Cluster is what one Secret says.
type Cluster struct {
	// Name is the cluster's name in Argo CD, or else its server, or else the Secret's name.
	Name string
	// Server has no slash at its end.
	Server string
	// Namespaces is empty unless Argo CD keeps to some. It then lists cluster-scoped kinds only with ClusterResources.
	Namespaces       []string
	ClusterResources bool
	Config           Config
}

// Config is the Secret's "config".
type Config struct {
	Username    string `json:"username"`
	Password    string `json:"password"`
	BearerToken string `json:"bearerToken"`
	// Only the presence of a credential plugin is read.
	AWS      *struct{} `json:"awsAuthConfig"`
	Exec     *struct{} `json:"execProviderConfig"`
	ProxyURL string    `json:"proxyUrl"`
	TLS      TLS       `json:"tlsClientConfig"`
}

// TLS is a Config's "tlsClientConfig".
type TLS struct {
	Insecure   bool   `json:"insecure"`
	ServerName string `json:"serverName"`
	CAData     []byte `json:"caData"`
	CertData   []byte `json:"certData"`
	KeyData    []byte `json:"keyData"`
}

// RunsPlugin reports whether Argo CD runs a command for its token. It then ignores a token in the Secret.
func (c Config) RunsPlugin() bool { return c.AWS != nil || c.Exec != nil }

// HasToken reports whether the Secret holds a bearer token or a user name.
func (c Config) HasToken() bool { return c.BearerToken != "" || c.Username != "" }

// Parse reads a Secret. With an error, it still returns all but the Config.
func Parse(secret *corev1.Secret) (Cluster, error) {
	server := strings.TrimRight(string(secret.Data["server"]), "/")
	cluster := Cluster{Name: cmp.Or(string(secret.Data["name"]), withoutUser(server), secret.Name), Server: server}
	cluster.ClusterResources = string(secret.Data["clusterResources"]) == "true"
	for namespace := range strings.SplitSeq(string(secret.Data["namespaces"]), ",") {
		if namespace = strings.TrimSpace(namespace); namespace != "" {
			cluster.Namespaces = append(cluster.Namespaces, namespace)
		}
	}
	if len(secret.Data["config"]) == 0 {
		return cluster, nil
	}
	var config Config
	if err := json.Unmarshal(secret.Data["config"], &config); err != nil {
		return cluster, fmt.Errorf("the config in Secret %s/%s is not valid, for Argo CD either: %s", secret.Namespace, secret.Name, describe(err, secret.Data["config"]))
	}
	cluster.Config = config
	return cluster, nil
}

// withoutUser keeps a password in an address out of a name.
func withoutUser(server string) string {
	if strings.Contains(server, "@") {
		return ""
	}
	return server
}

// describe says where the JSON is wrong. The decoder's own messages quote parts of it.
func describe(err error, config []byte) string {
	if bytes.HasPrefix(config, []byte("\ufeff")) {
		return "it starts with a byte order mark"
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Sprintf("it stops being JSON at byte %d", syntax.Offset)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Sprintf("%s has the wrong type", cmp.Or(mismatch.Field, "it"))
	}
	return "caData, certData and keyData must be base64: " + err.Error()
}

// IsLocal reports whether this is the cluster in which Argo CD runs.
func (c Cluster) IsLocal() bool { return c.Server == InCluster }

// RESTConfig returns the client configuration that Argo CD makes of the Secret, but with no credential plugin.
// With no CA it trusts the system's roots. It does not suit the local cluster, for which Argo CD uses its pod's files.
func (c Cluster) RESTConfig() (*rest.Config, error) {
	if c.Server == "" {
		return nil, errors.New("it has no server")
	}
	tls := c.Config.TLS
	config := &rest.Config{Host: c.Server, TLSClientConfig: rest.TLSClientConfig{
		Insecure: tls.Insecure, ServerName: tls.ServerName, CAData: tls.CAData, CertData: tls.CertData, KeyData: tls.KeyData,
	}}
	if !c.Config.RunsPlugin() {
		config.BearerToken, config.Username, config.Password = c.Config.BearerToken, c.Config.Username, c.Config.Password
	}
	if c.Config.ProxyURL != "" {
		proxy, err := ParseProxy(c.Config.ProxyURL)
		if err != nil {
			return nil, err
		}
		config.Proxy = http.ProxyURL(proxy)
	}
	return config, nil
}

// ParseProxy accepts what Argo CD accepts as a proxyUrl. The address may hold a password, so no error quotes it.
func ParseProxy(address string) (*url.URL, error) {
	proxy, err := url.Parse(address)
	if err != nil || proxy.Host == "" || !slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme) {
		return nil, errors.New("its proxyUrl is not an http://, https:// or socks5:// address")
	}
	return proxy, nil
}
