package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/argoproj/gitops-engine/pkg/cache"
	"github.com/argoproj/gitops-engine/pkg/utils/kube"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

// controller does for the Applications of one namespace what Argo CD's does, as far as that rests on the engine's
// cache. It takes them one at a time, and knows neither projects nor health.
type controller struct {
	options
	home         *rest.Config
	applications dynamic.ResourceInterface
	clusters     map[string]destination
	// compared holds the names of the Applications that have been compared since one of their objects last changed.
	compared sync.Map
}

type destination struct {
	cache.ClusterCache
	config *rest.Config
}

// trackingLabel names the Application that owns an object.
const trackingLabel = "app.kubernetes.io/instance"

func control(home *rest.Config, o options) error {
	client, err := dynamic.NewForConfig(home)
	if err != nil {
		return err
	}
	resource := schema.GroupVersionResource{Group: "argoproj.io", Version: "v1alpha1", Resource: "applications"}
	c := &controller{options: o, home: home, applications: client.Resource(resource).Namespace(o.control), clusters: map[string]destination{}}
	for ctx := context.Background(); ; time.Sleep(500 * time.Millisecond) {
		list, err := c.applications.List(ctx, metav1.ListOptions{})
		if err != nil {
			klog.ErrorS(err, "Failed to list the Applications")
			continue
		}
		for _, item := range list.Items {
			if err := c.reconcile(ctx, &item); err != nil {
				klog.ErrorS(err, "Failed to reconcile", "application", item.GetName())
			}
		}
	}
}

// clusterConfig is the part of a cluster Secret's "config" that the tests use.
type clusterConfig struct {
	BearerToken     string
	ProxyURL        string
	TLSClientConfig struct {
		ServerName string
		CAData     []byte
	}
}

// cluster reads a cluster's Secret once.
func (c *controller) cluster(ctx context.Context, server string) (destination, error) {
	if known, ok := c.clusters[server]; ok {
		return known, nil
	}
	client, err := kubernetes.NewForConfig(c.home)
	if err != nil {
		return destination{}, err
	}
	secrets, err := client.CoreV1().Secrets(c.control).List(ctx, metav1.ListOptions{LabelSelector: "argocd.argoproj.io/secret-type=cluster"})
	if err != nil {
		return destination{}, err
	}
	var stored clusterConfig
	var namespaces []string
	for _, secret := range secrets.Items {
		if string(secret.Data["server"]) != server {
			continue
		}
		if err := json.Unmarshal(secret.Data["config"], &stored); err != nil {
			return destination{}, fmt.Errorf("the Secret %s: %w", secret.Name, err)
		}
		namespaces = strings.FieldsFunc(string(secret.Data["namespaces"]), func(r rune) bool { return r == ',' })
	}

	config := rest.CopyConfig(c.home)
	if server != "https://kubernetes.default.svc" {
		config.Host, config.BearerToken = server, stored.BearerToken
		config.TLSClientConfig = rest.TLSClientConfig{ServerName: stored.TLSClientConfig.ServerName, CAData: stored.TLSClientConfig.CAData}
	}
	if stored.ProxyURL != "" {
		proxy, err := url.Parse(stored.ProxyURL)
		if err != nil {
			return destination{}, err
		}
		config.Proxy = http.ProxyURL(proxy)
	}
	c.clusters[server] = destination{c.newCache(config, namespaces), config}
	return c.clusters[server], nil
}

func (c *controller) newCache(config *rest.Config, namespaces []string) cache.ClusterCache {
	cluster := cache.NewClusterCache(config, cache.SetNamespaces(namespaces), cache.SetClusterSyncRetryTimeout(c.pause),
		cache.SetPopulateResourceInfoHandler(func(object *unstructured.Unstructured, _ bool) (info any, keepManifest bool) {
			owner := object.GetLabels()[trackingLabel]
			return owner, owner != ""
		}))
	cluster.OnResourceUpdated(func(now, before *cache.Resource, _ map[kube.ResourceKey]*cache.Resource) {
		for _, resource := range []*cache.Resource{now, before} {
			if resource != nil {
				c.compared.Delete(resource.Info)
			}
		}
	})
	return cluster
}

// ownedBy matches nothing for an empty name.
func ownedBy(application string) func(*cache.Resource) bool {
	return func(resource *cache.Resource) bool { return application != "" && resource.Info == application }
}
