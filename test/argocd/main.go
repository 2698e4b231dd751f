// Command argocd runs Argo CD's engine against the cluster in KUBECONFIG, and prints a JSON report.
//
// It loads the cluster cache, as Argo CD does before anything else. Given manifests, it then syncs
// them, hooks included. The engine's failures are in the report, and leave the exit status 0.
//
// With -control it runs until it is killed, as a small controller of Applications.
//
// It is a module of its own because the engine pins an older Kubernetes, with replace directives.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/argoproj/gitops-engine/pkg/cache"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

type options struct {
	tries      int
	pause      time.Duration
	manifests  string
	namespace  string
	namespaces string
	serverSide bool
	measure    string
	timeout    time.Duration
	control    string
	// application is the one whose other objects a sync prunes.
	application string
}

type report struct {
	// ClusterErrors has one entry for each failed try.
	ClusterErrors []string `json:"clusterErrors"`
	Loaded        bool     `json:"loaded"`
	// Capabilities is what Argo CD would pass to Helm as --api-versions.
	Capabilities []string `json:"capabilities"`
	// Watched holds apiVersion/Kind for each kind that the last try listed, and then watched.
	Watched []string   `json:"watched"`
	Sync    *operation `json:"sync"`
}

// userAgent is what Argo CD's controller sends to a managed cluster: client-go's default, under the controller's name.
const userAgent = "argocd-application-controller/v0.0.0 (" + runtime.GOOS + "/" + runtime.GOARCH + ") kubernetes/$Format"

func main() {
	var o options
	flag.IntVar(&o.tries, "tries", 1, "how many times to try loading the cluster")
	flag.DurationVar(&o.pause, "pause", time.Second, "time between tries (Argo CD's is 10s)")
	flag.StringVar(&o.manifests, "manifests", "", "YAML file to sync once the cluster has loaded")
	flag.StringVar(&o.namespace, "namespace", "default", "destination namespace")
	flag.StringVar(&o.namespaces, "namespaces", "", "the only namespaces to load, with spaces between them (default: the whole cluster)")
	flag.BoolVar(&o.serverSide, "server-side", false, "use server-side apply")
	flag.DurationVar(&o.timeout, "timeout", 4*time.Minute, "time after which a sync is reported as still running")
	flag.StringVar(&o.measure, "measure", "", "for the benchmarks: time a schema \"load\", or \"new-kinds\"; or keep a \"fleet\" of the servers in the arguments")
	flag.StringVar(&o.control, "control", "", "namespace whose Applications to sync, prune, heal and delete")
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(o options) error {
	kubeconfig := os.Getenv("KUBECONFIG")
	if kubeconfig == "" {
		return errors.New("set KUBECONFIG to the test cluster's kubeconfig")
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	config.QPS, config.WarningHandler, config.UserAgent = -1, rest.NoWarnings{}, userAgent
	if o.measure != "" {
		return measure(config, o)
	}
	if o.control != "" {
		return control(config, o)
	}
	var lists listLog
	config.Wrap(lists.wrap)

	var result report
	cluster := cache.NewClusterCache(config, cache.SetClusterSyncRetryTimeout(0), cache.SetNamespaces(strings.Fields(o.namespaces)))
	for try := 0; try < o.tries && !result.Loaded; try++ {
		if try > 0 {
			time.Sleep(o.pause)
		}
		lists.paths.Clear()
		if err := cluster.EnsureSynced(); err != nil {
			result.ClusterErrors = append(result.ClusterErrors, err.Error())
		} else {
			result.Loaded = true
		}
	}
	if result.Loaded {
		result.Capabilities, result.Watched = capabilities(cluster.GetAPIResources()), lists.kinds(cluster.GetAPIResources())
		if o.manifests != "" {
			if result.Sync, err = syncManifests(cluster, config, o); err != nil {
				return err
			}
		}
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}
