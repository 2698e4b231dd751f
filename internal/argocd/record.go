package argocd

import (
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	// RecordAnnotation holds a [Record]. Argo CD drops unknown data keys when it rewrites a Secret, and keeps
	// annotations. It also shows them to its users, so a record holds no credential.
	RecordAnnotation = "breakwater.dev/connection"
	RecordVersion    = 1
)

// Route is all that connecting a cluster to Breakwater changes in its Config.
type Route struct {
	ProxyURL   string `json:"proxyUrl,omitempty"`
	ServerName string `json:"serverName,omitempty"`
	CAData     string `json:"-"`
}

// Route returns the Config's route.
func (c Config) Route() Route {
	return Route{ProxyURL: c.ProxyURL, ServerName: c.TLS.ServerName, CAData: string(c.TLS.CAData)}
}

// WithRoute returns the Config with another route.
func (c Config) WithRoute(route Route) Config {
	c.ProxyURL, c.TLS.ServerName, c.TLS.CAData = route.ProxyURL, route.ServerName, []byte(route.CAData)
	return c
}

// Record is what undoes a connection. It names fields, not the whole config, so
// that a token or a CA that is rotated in the meantime stays rotated.
type Record struct {
	Version int `json:"version"`
	// Created says that the Secret did not exist before.
	Created bool   `json:"created,omitempty"`
	Before  Route  `json:"before"`
	After   Route  `json:"after"`
	AddedCA string `json:"addedCA,omitempty"`
}

// RecordOf returns nil for a Secret that has no record.
func RecordOf(secret *corev1.Secret) (*Record, error) {
	text, found := secret.Annotations[RecordAnnotation]
	if !found {
		return nil, nil
	}
	var r Record
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return nil, fmt.Errorf("the annotation %s of Secret %s/%s is damaged (%w): remove it, and proxyUrl from the Secret's config",
			RecordAnnotation, secret.Namespace, secret.Name, err)
	}
	if r.Version != RecordVersion {
		return nil, fmt.Errorf("the Secret %s/%s was connected by a newer breakwater (record version %d): use that one",
			secret.Namespace, secret.Name, r.Version)
	}
	return &r, nil
}

// SetsProxyURL is false for a connection that goes by the controller's environment, as before Argo CD 2.14.
func (r *Record) SetsProxyURL() bool { return r.After.ProxyURL != r.Before.ProxyURL }

// Undo takes back what is still as the connection left it.
func (r *Record) Undo(current Route) Route {
	if current.ProxyURL == r.After.ProxyURL {
		current.ProxyURL = r.Before.ProxyURL
	}
	if current.ServerName == r.After.ServerName {
		current.ServerName = r.Before.ServerName
	}
	if r.AddedCA != "" {
		current.CAData = strings.Replace(current.CAData, r.AddedCA, "", 1)
	}
	return current
}
