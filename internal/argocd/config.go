package argocd

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Reroute returns a copy of the Secret with another route.
func Reroute(secret *corev1.Secret, to Route) (*corev1.Secret, error) {
	cluster, err := Parse(secret)
	changed := secret.DeepCopy()
	if err == nil && cluster.Config.Route() != to {
		changed.Data["config"], err = withRoute(secret.Data["config"], to)
	}
	return changed, err
}

// withRoute returns config with another route, and every other field, known or not, as it was.
func withRoute(config []byte, to Route) ([]byte, error) {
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
	tls.setString("caData", base64.StdEncoding.EncodeToString([]byte(to.CAData)))
	if len(tls) > 0 {
		top["tlsClientConfig"], _ = json.Marshal(tls) // It holds only valid JSON.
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
	for key := range o {
		if strings.EqualFold(key, name) {
			value = o[key]
			delete(o, key)
		}
	}
	return value
}

func (o jsonObject) setString(name, value string) {
	o.take(name)
	if value != "" {
		o[name], _ = json.Marshal(value) // a string always encodes
	}
}
