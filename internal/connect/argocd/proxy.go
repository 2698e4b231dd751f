package argocd

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// byEnvironment serves an Argo CD before 2.14, which has one proxy for all that a process calls. Only the controller
// gets it: that alone reads the schema, and it calls neither Git nor an identity provider. So the Secrets only come to
// trust Breakwater, and go on working for the server, which goes direct.
type byEnvironment struct{}

// Argo CD's own cluster needs nothing in its Secret, but may have a route from before a downgrade.
func (byEnvironment) secrets(cluster argocd.ManagedCluster) []corev1.Secret {
	return slices.DeleteFunc(slices.Clone(cluster.Secrets), func(secret corev1.Secret) bool {
		return cluster.IsLocal() && secret.Annotations[argocd.RecordAnnotation] == ""
	})
}

func (byEnvironment) route(_ string, cluster argocd.Cluster, front connect.Front) (argocd.Route, error) {
	route := cluster.Config.Route()
	if !readsTLS(cluster) {
		return route, nil
	}
	if route.CAData == "" {
		return route, errors.New("has no caData, and Breakwater's CA there would hide the public roots from the parts of Argo CD that go direct: " +
			"first put the CA of the API server's certificate in caData")
	}
	route.CAData = argocd.WithCA(route.CAData, string(front.CA))
	return route, nil
}

func (byEnvironment) environment(current proxyRecord, front connect.Front, servers []string) (proxyRecord, error) {
	wanted := current
	wanted.ProxyURL, wanted.Servers = front.ProxyURL.String(), sortedSet(slices.Concat(current.Servers, servers))
	if unchecked := current.without(servers...).Servers; len(unchecked) > 0 && !front.IsAt(current.ProxyURL) {
		return wanted, fmt.Errorf("before 2.14 Argo CD has one proxy for all clusters, and %q goes through %s: "+
			"use one Breakwater for both (the chart's fleet.argocdNamespace)", unchecked[0], current.ProxyURL)
	}
	return wanted, nil
}

const (
	// proxyAnnotation, on the controller's pod template, holds a proxyRecord.
	proxyAnnotation    = "breakwater.dev/proxy"
	proxyRecordVersion = 1
	proxyVariable      = "HTTPS_PROXY"
	noProxyVariable    = "NO_PROXY"
)

// proxyRecord is the controller's route, and what undoes it.
type proxyRecord struct {
	Version  int    `json:"version"`
	ProxyURL string `json:"proxyUrl"`
	// Servers are the connected clusters.
	Servers []string `json:"servers"`
	// Direct is what was given with --no-proxy.
	Direct []string `json:"direct,omitempty"`
	// Before is the two variables as the container had them.
	Before []corev1.EnvVar `json:"before,omitempty"`
	// NoProxy is a digest of NO_PROXY, so that the record shows whether a pod is up to date.
	NoProxy string `json:"noProxy"`
}

// proxyOf returns the controller's record, which has no servers if there is none.
func proxyOf(workloads []connect.Workload) (proxyRecord, error) {
	r := proxyRecord{Version: proxyRecordVersion}
	at := slices.IndexFunc(workloads, func(w connect.Workload) bool { return marksOf(w.Spec.Template).proxy != "" })
	if at < 0 {
		return r, nil
	}
	if err := json.Unmarshal([]byte(marksOf(workloads[at].Spec.Template).proxy), &r); err != nil {
		return r, fmt.Errorf("the annotation %s in the pod template of %s is damaged (%w): remove it, %s and %s",
			proxyAnnotation, workloads[at], err, proxyVariable, noProxyVariable)
	}
	if r.Version != proxyRecordVersion {
		return r, fmt.Errorf("the %s was connected by a newer breakwater (record version %d): use that one", workloads[at], r.Version)
	}
	return r, nil
}

func (r proxyRecord) has(server string) bool { return slices.Contains(r.Servers, server) }

func (r proxyRecord) without(servers ...string) proxyRecord {
	r.Servers = slices.DeleteFunc(slices.Clone(r.Servers), func(server string) bool { return slices.Contains(servers, server) })
	return r
}

// completeProxy fills in what the record learns from the controller, and returns NO_PROXY.
func (p *planner) completeProxy(ctx context.Context, r *proxyRecord) (string, error) {
	if len(r.Servers) == 0 {
		return "", nil
	}
	controller, err := p.controller(p.workloads)
	if err != nil {
		return "", err
	}
	container := mainContainer(controller.Spec.Template.Spec)
	isProxySetting := func(variable corev1.EnvVar) bool {
		return variable.Name == proxyVariable || variable.Name == noProxyVariable
	}
	if marksOf(controller.Spec.Template).proxy != "" {
		container.Env = append(slices.DeleteFunc(slices.Clone(container.Env), isProxySetting), r.Before...)
	}
	r.Before = slices.DeleteFunc(slices.Clone(container.Env), func(variable corev1.EnvVar) bool { return !isProxySetting(variable) })
	environment, err := p.environment(ctx, container)
	if err != nil {
		return "", err
	}
	if environment[proxyVariable] != "" || environment[strings.ToLower(proxyVariable)] != "" {
		return "", fmt.Errorf("the %s already has %s, and before 2.14 Argo CD has no other way to a proxy: upgrade it, or remove the variable", controller, proxyVariable)
	}
	if slices.ContainsFunc(r.Before, func(variable corev1.EnvVar) bool { return variable.ValueFrom != nil }) {
		return "", fmt.Errorf("the %s takes %s or %s from valueFrom: give it a plain value", controller, proxyVariable, noProxyVariable)
	}
	own, err := p.ownAddress(ctx, controller)
	if err != nil {
		return "", err
	}
	noProxy, err := noProxyFor(r, p.all, own, slices.Concat(container.Command, container.Args), environment)
	r.NoProxy = fmt.Sprintf("%.8x", sha256.Sum256([]byte(noProxy)))
	return noProxy, err
}

func (p *podPatch) route(r *proxyRecord, noProxy string) {
	if len(r.Servers) == 0 {
		p.SetEnv(proxyVariable, "")
		p.SetEnv(noProxyVariable, connect.Variable(r.Before, noProxyVariable).Value)
		p.Metadata.Annotations[proxyAnnotation], p.result.proxy = nil, ""
		p.Details = append(p.Details, "remove "+proxyVariable+", and put "+noProxyVariable+" back as it was")
		return
	}
	p.result.proxy = string(connect.JSON(r))
	p.Metadata.Annotations[proxyAnnotation] = new(p.result.proxy)
	p.SetEnv(proxyVariable, r.ProxyURL)
	p.SetEnv(noProxyVariable, noProxy)
	p.Details = append(p.Details, proxyVariable+"="+r.ProxyURL, noProxyVariable+"="+noProxy)
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
