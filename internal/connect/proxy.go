package connect

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// An Argo CD before 2.14 has one proxy for all that a process calls. Only the controller gets it: that
// alone reads the schema, and it calls neither Git nor an identity provider. So the Secrets get no
// serverName, and go on working for the server, which goes direct.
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
func (a *ArgoCD) proxyOf(workloads []workload) (proxyRecord, error) {
	r := proxyRecord{Version: proxyRecordVersion}
	at := slices.IndexFunc(workloads, func(w workload) bool { return marksOf(w.template).proxy != "" })
	if at < 0 {
		return r, nil
	}
	if err := json.Unmarshal([]byte(marksOf(workloads[at].template).proxy), &r); err != nil {
		return r, fmt.Errorf("the annotation %s in the pod template of %s is damaged (%w): remove it, %s and %s",
			proxyAnnotation, workloads[at], err, proxyVariable, noProxyVariable)
	}
	if r.Version != proxyRecordVersion {
		return r, fmt.Errorf("the %s was connected by a newer breakwater (record version %d): use that one", workloads[at], r.Version)
	}
	return r, nil
}

// with returns a copy that also has these direct hosts.
func (r *proxyRecord) with(direct []string) proxyRecord {
	changed := *r
	changed.Servers, changed.Direct = slices.Clone(r.Servers), sortedSet(slices.Concat(r.Direct, direct))
	return changed
}

func (r *proxyRecord) set(server string, connected bool) {
	r.Servers = slices.DeleteFunc(r.Servers, func(other string) bool { return other == server })
	if connected {
		r.Servers = sortedSet(append(r.Servers, server))
	}
}

// moveTo makes front the proxy, unless that would take it from a cluster that has not been checked through it.
func (r *proxyRecord) moveTo(front Front, checked []*outcome) error {
	for _, server := range r.Servers {
		if r.ProxyURL != "" && !front.isAt(r.ProxyURL) && !slices.ContainsFunc(checked, func(o *outcome) bool { return o.Server == server }) {
			return fmt.Errorf("before 2.14 Argo CD has one proxy for all clusters, and %q goes through %s: use one Breakwater for both (the chart's fleet.argocdNamespace)", server, r.ProxyURL)
		}
	}
	r.ProxyURL = front.ProxyURL.String()
	return nil
}

// completeProxy fills in what the record learns from the controller, and returns NO_PROXY.
func (a *ArgoCD) completeProxy(ctx context.Context, workloads []workload, all []Cluster, r *proxyRecord) (string, error) {
	if len(r.Servers) == 0 {
		return "", nil
	}
	controller, err := a.controller(workloads)
	if err != nil {
		return "", err
	}
	container := mainContainer(controller.template.Spec)
	isProxySetting := func(variable corev1.EnvVar) bool {
		return variable.Name == proxyVariable || variable.Name == noProxyVariable
	}
	if marksOf(controller.template).proxy != "" {
		container.Env = append(slices.DeleteFunc(slices.Clone(container.Env), isProxySetting), r.Before...)
	}
	r.Before = slices.DeleteFunc(slices.Clone(container.Env), func(variable corev1.EnvVar) bool { return !isProxySetting(variable) })
	environment, err := a.environment(ctx, container)
	if err != nil {
		return "", err
	}
	if environment[proxyVariable] != "" || environment[strings.ToLower(proxyVariable)] != "" {
		return "", fmt.Errorf("the %s already has %s, and before 2.14 Argo CD has no other way to a proxy: upgrade it, or remove the variable", controller, proxyVariable)
	}
	if slices.ContainsFunc(r.Before, func(variable corev1.EnvVar) bool { return variable.ValueFrom != nil }) {
		return "", fmt.Errorf("the %s takes %s or %s from valueFrom: give it a plain value", controller, proxyVariable, noProxyVariable)
	}
	own, err := a.ownAddress(ctx, controller)
	if err != nil {
		return "", err
	}
	noProxy, err := noProxyFor(r, all, own, slices.Concat(container.Command, container.Args), environment)
	r.NoProxy = fmt.Sprintf("%.8x", sha256.Sum256([]byte(noProxy)))
	return noProxy, err
}

func (p *templatePatch) route(r *proxyRecord, noProxy string) error {
	env := &p.Spec.Containers[0].Env
	if len(r.Servers) == 0 {
		for _, name := range []string{proxyVariable, noProxyVariable} {
			// An empty value is the same as none, and a patch cannot set one.
			if at := slices.IndexFunc(r.Before, func(variable corev1.EnvVar) bool { return variable.Name == name && variable.Value != "" }); at >= 0 {
				*env = append(*env, item(r.Before[at]))
			} else {
				*env = append(*env, deletedItem("name", name))
			}
		}
		p.Metadata.Annotations[proxyAnnotation], p.result.proxy = nil, ""
		p.details = append(p.details, "remove "+proxyVariable+", and put "+noProxyVariable+" back as it was")
		return nil
	}
	text, err := json.Marshal(r)
	p.result.proxy = string(text)
	p.Metadata.Annotations[proxyAnnotation] = &p.result.proxy
	*env = append(*env, item(corev1.EnvVar{Name: proxyVariable, Value: r.ProxyURL}), item(corev1.EnvVar{Name: noProxyVariable, Value: noProxy}))
	p.details = append(p.details, proxyVariable+"="+r.ProxyURL, noProxyVariable+"="+noProxy)
	return err
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
