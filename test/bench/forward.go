package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
)

const forwardedGets = 2000

// createConfigMap creates an object of 1 kB in a namespace of the same name.
func (b *bench) createConfigMap(ctx context.Context, name string) (*corev1.ConfigMap, error) {
	if err := b.cluster.EnsureNamespace(ctx, name); err != nil {
		return nil, err
	}
	return b.cluster.Client.CoreV1().ConfigMaps(name).Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Data:       map[string]string{"payload": strings.Repeat("x", 1000)},
	}, metav1.CreateOptions{})
}

func (b *bench) forwardedGet(ctx context.Context) error {
	if _, err := b.createConfigMap(ctx, "get"); err != nil {
		return err
	}
	request := measure.JSON("/api/v1/namespaces/get/configmaps/get")
	targets, err := b.targets(ctx)
	if err != nil {
		return err
	}
	var clients []*measure.Client
	for _, target := range targets {
		client := target.NewClient()
		defer client.Close()
		clients = append(clients, client)
	}
	var s sides[measure.Series]
	defer b.profile(ctx, "get", 3*time.Second)()
	// The servers take turns request by request, so that each meets the same API server.
	for range forwardedGets {
		for i, side := range s.each() {
			took, err := clients[i].Time(ctx, request)
			if err != nil {
				return err
			}
			side.Add(took, nil)
		}
	}
	b.report.compare(row{
		"A forwarded GET, median", duration(s.direct.Median()), duration(s.nginx.Median()), duration(s.breakwater.Median()),
		atMost("at most 1.35× direct", ratio(s.breakwater.Median(), s.direct.Median()), 1.35),
	})
	return b.countUpstreamCalls(ctx, request)
}

// countUpstreamCalls asks the API server, whose count includes a few requests of its own.
func (b *bench) countUpstreamCalls(ctx context.Context, request measure.Request) error {
	client := b.through.NewClient()
	defer client.Close()
	before, err := harness.Scrape(ctx, b.cluster.Config(b.cluster.Admin))
	if err != nil {
		return err
	}
	for range forwardedGets {
		if _, err := client.Time(ctx, request); err != nil {
			return err
		}
	}
	after, err := harness.Scrape(ctx, b.cluster.Config(b.cluster.Admin))
	if err != nil {
		return err
	}
	grown := func(labels ...string) float64 {
		return after.Sum("apiserver_request_total", labels...) - before.Sum("apiserver_request_total", labels...)
	}
	each := grown() / forwardedGets
	reviews := grown("group=authorization.k8s.io") + grown("group=authentication.k8s.io")
	b.report.compare(row{
		what: "Upstream calls for each forwarded GET", breakwater: fmt.Sprintf("%.2f, and %.0f access reviews in all", each, reviews),
		verdict: judge("no extra call", each >= 1 && each < 1.05 && reviews == 0, ""),
	})
	return nil
}
