package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/argoproj/gitops-engine/pkg/cache"
	"github.com/argoproj/gitops-engine/pkg/utils/kube"
	"github.com/argoproj/gitops-engine/pkg/utils/tracing"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

// A measurement is what the benchmarks read.
type measurement struct {
	Took time.Duration `json:"took"`
	// Kept is the live heap that a loaded schema holds, in bytes.
	Kept uint64 `json:"kept"`
	// GaveUp says that Took is only a lower bound.
	GaveUp bool `json:"gaveUp"`
}

func measure(config *rest.Config, o options) error {
	switch o.measure {
	case "load":
		return measureLoad(config)
	case "new-kinds":
		return measureNewKinds(config, o.timeout)
	case "fleet":
		return runFleet(config, flag.Args())
	default:
		return fmt.Errorf("-measure must be load, new-kinds or fleet, not %q", o.measure)
	}
}

func liveHeap() uint64 {
	runtime.GC()
	runtime.GC() // The first only moves pooled buffers aside.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// measureLoad times the call that the cluster cache makes after each CRD event. As there, the last result is still held meanwhile.
func measureLoad(config *rest.Config) error {
	kubectl := &kube.KubectlCmd{Log: klog.Background(), Tracer: tracing.NopTracer{}}
	before := liveHeap()
	resources, parser, err := kubectl.LoadOpenAPISchema(config)
	if err != nil {
		return err
	}
	kept := liveHeap() - before
	started := time.Now()
	if _, _, err := kubectl.LoadOpenAPISchema(config); err != nil {
		return err
	}
	took := time.Since(started)
	if pod := (schema.GroupVersionKind{Version: "v1", Kind: "Pod"}); resources.LookupResource(pod) == nil || parser.Type(pod) == nil {
		return errors.New("the schema has no Pod")
	}
	return json.NewEncoder(os.Stdout).Encode(measurement{Took: took, Kept: kept})
}

// onlyCRDs spares the API server a list of every kind, which has no bearing on a CRD event.
type onlyCRDs struct{}

func (onlyCRDs) IsExcludedResource(_, kind, _ string) bool { return kind != "CustomResourceDefinition" }

// measureNewKinds prints an empty measurement once the cluster has loaded. Then it creates each
// CRD that it reads from standard input, and prints how long the cache took to hold that kind's schema.
func measureNewKinds(config *rest.Config, patience time.Duration) error {
	client, err := apiextensions.NewForConfig(config)
	if err != nil {
		return err
	}
	cluster := cache.NewClusterCache(config, cache.SetSettings(cache.Settings{ResourcesFilter: onlyCRDs{}}))
	if err := cluster.EnsureSynced(); err != nil {
		return err
	}
	var result measurement
	for input := json.NewDecoder(os.Stdin); ; {
		if err := json.NewEncoder(os.Stdout).Encode(result); err != nil {
			return err
		}
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := input.Decode(crd); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		kind := schema.GroupVersionKind{Group: crd.Spec.Group, Version: crd.Spec.Versions[0].Name, Kind: crd.Spec.Names.Kind}
		started := time.Now()
		if _, err := client.ApiextensionsV1().CustomResourceDefinitions().Create(context.Background(), crd, metav1.CreateOptions{}); err != nil {
			return err
		}
		err := wait.PollUntilContextTimeout(context.Background(), 2*time.Millisecond, patience, true, func(context.Context) (bool, error) {
			return cluster.GetGVKParser().Type(kind) != nil, nil
		})
		result = measurement{Took: time.Since(started), GaveUp: err != nil}
	}
}
