package connect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// clusterConfig is the part of a cluster Secret's "config" that matters here.
type clusterConfig struct {
	Username    string    `json:"username"`
	Password    string    `json:"password"`
	BearerToken string    `json:"bearerToken"`
	AWS         *struct{} `json:"awsAuthConfig"`
	Exec        *struct{} `json:"execProviderConfig"`
	ProxyURL    string    `json:"proxyUrl"`
	TLS         struct {
		Insecure   bool   `json:"insecure"`
		ServerName string `json:"serverName"`
		CAData     []byte `json:"caData"`
		CertData   []byte `json:"certData"`
	} `json:"tlsClientConfig"`
}

func (c clusterConfig) hasToken() bool   { return c.BearerToken != "" || c.Username != "" }
func (c clusterConfig) runsPlugin() bool { return c.AWS != nil || c.Exec != nil }

// route is all that connecting changes in a config.
type route struct {
	ProxyURL   string `json:"proxyUrl,omitempty"`
	ServerName string `json:"serverName,omitempty"`
	caData     string
}

func (c clusterConfig) route() route {
	return route{ProxyURL: c.ProxyURL, ServerName: c.TLS.ServerName, caData: string(c.TLS.CAData)}
}

func configOf(secret corev1.Secret) (clusterConfig, error) {
	var config clusterConfig
	if len(secret.Data["config"]) == 0 {
		return config, nil
	}
	if err := json.Unmarshal(secret.Data["config"], &config); err != nil {
		return config, fmt.Errorf("the config in Secret %s/%s is not valid, for Argo CD either: %w", secret.Namespace, secret.Name, err)
	}
	return config, nil
}

// withRoute returns config with another route, and every other field, known or not, as it was.
func withRoute(config []byte, to route) ([]byte, error) {
	top, err := parseObject(config)
	if err != nil {
		return nil, err
	}
	tls, err := parseObject(top.take("tlsClientConfig"))
	if err != nil {
		return nil, err
	}
	top.setString("proxyUrl", to.ProxyURL)
	tls.setString("serverName", to.ServerName)
	tls.take("caData")
	if to.caData != "" {
		tls["caData"], _ = json.Marshal([]byte(to.caData)) // bytes always encode
	}
	if len(tls) > 0 {
		if top["tlsClientConfig"], err = json.Marshal(tls); err != nil {
			return nil, err
		}
	}
	return json.Marshal(top)
}

type jsonObject map[string]json.RawMessage

func parseObject(data []byte) (jsonObject, error) {
	parsed := jsonObject{}
	if len(data) == 0 || string(bytes.TrimSpace(data)) == "null" {
		return parsed, nil
	}
	return parsed, json.Unmarshal(data, &parsed)
}

// take removes a field and returns it. Like Argo CD's decoder, it ignores case.
func (o jsonObject) take(name string) (value json.RawMessage) {
	maps.DeleteFunc(o, func(key string, found json.RawMessage) bool {
		if !strings.EqualFold(key, name) {
			return false
		}
		value = found
		return true
	})
	return value
}

func (o jsonObject) setString(name, value string) {
	o.take(name)
	if value != "" {
		o[name], _ = json.Marshal(value) // a string always encodes
	}
}
