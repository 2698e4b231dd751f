// Agent stands in for Argo CD's application controller in the node test. It finds its clusters and
// their routes as Argo CD does, sends each a steady stream of requests, and reports how they went.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"maps"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/test/node/tally"
)

const namespace = "argocd"

type agent struct {
	unready atomic.Bool

	mu       sync.Mutex
	clusters map[string]*traffic
}

func main() {
	abort := flag.Bool("abort", false, "crash process 1, which in a debug container is the target's, and exit")
	flag.Parse()
	if *abort {
		// A process 1 ignores a SIGKILL from its own namespace. The Go runtime handles this one, and exits at once.
		if err := syscall.Kill(1, syscall.SIGABRT); err != nil {
			log.Fatal(err)
		}
		return
	}
	own, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	a := &agent{clusters: map[string]*traffic{}}
	// Argo CD reads its own Secrets directly, whatever the route to the cluster.
	client := dynamic.NewForConfigOrDie(own)
	go wait.Forever(func() {
		if err := a.followSecrets(context.Background(), client); err != nil {
			log.Print(err)
		}
	}, 2*time.Second)

	http.HandleFunc("GET "+tally.ReportPath, a.report)
	http.HandleFunc("DELETE "+tally.ReadyPath, func(http.ResponseWriter, *http.Request) { a.unready.Store(true) })
	http.HandleFunc("GET "+tally.ReadyPath, func(w http.ResponseWriter, _ *http.Request) {
		if a.unready.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	log.Fatal(http.ListenAndServe(":"+tally.Port, nil))
}

func (a *agent) report(w http.ResponseWriter, _ *http.Request) {
	report := tally.Report{}
	a.mu.Lock()
	for name, traffic := range a.clusters {
		traffic.record(func(t *tally.Traffic) { report[name] = *t })
	}
	a.mu.Unlock()
	if err := json.NewEncoder(w).Encode(report); err != nil {
		log.Print(err)
	}
}

// followSecrets starts the traffic to a cluster afresh whenever its Secret has changed.
func (a *agent) followSecrets(ctx context.Context, client dynamic.Interface) error {
	list, err := client.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(namespace).
		List(ctx, metav1.ListOptions{LabelSelector: argocd.Selector})
	if err != nil {
		return err
	}
	wanted := map[string]argocd.Cluster{argocd.InClusterName: {Name: argocd.InClusterName, Server: argocd.InCluster}}
	for _, item := range list.Items {
		var secret corev1.Secret
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &secret); err != nil {
			return err
		}
		cluster, err := argocd.Parse(&secret)
		if err != nil {
			return err
		}
		wanted[cluster.Name] = cluster
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.clusters, func(name string, running *traffic) bool {
		changed := !reflect.DeepEqual(running.cluster, wanted[name])
		if changed {
			running.stop()
		}
		return changed
	})
	for name, cluster := range wanted {
		if a.clusters[name] != nil {
			continue
		}
		config, err := configOf(cluster)
		if err != nil {
			return err
		}
		started, err := startTraffic(ctx, cluster, config)
		if err != nil {
			return err
		}
		a.clusters[name] = started
	}
	return nil
}

// configOf takes only the proxy from the local cluster's Secret, as Argo CD does. The rest is the pod's.
func configOf(cluster argocd.Cluster) (*rest.Config, error) {
	config, err := cluster.RESTConfig()
	if err != nil || !cluster.IsLocal() {
		return config, err
	}
	local, err := rest.InClusterConfig()
	if err != nil {
		return nil, err
	}
	local.Proxy = config.Proxy
	return local, nil
}
