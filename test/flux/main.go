// Command flux applies manifests with Flux's own apply engine, as kustomize-controller does, so that
// tests can use it as a client. It is a module of its own to keep Flux out of Breakwater's dependencies.
//
// It reconciles a file of manifests a number of times with the cluster in KUBECONFIG,
// and prints a JSON report. Each reconciliation is a server-side dry run of every object,
// then a real apply of those that drifted.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/fluxcd/pkg/ssa"
	"github.com/fluxcd/pkg/ssa/utils"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

type report struct {
	Passed int      `json:"passed"`
	Errors []string `json:"errors"`
}

func main() {
	manifests := flag.String("manifests", "", "a file of YAML documents")
	times := flag.Int("times", 1, "how many times to reconcile")
	flag.Parse()
	if err := run(os.Getenv("KUBECONFIG"), *manifests, *times); err != nil {
		fmt.Fprintln(os.Stderr, "flux:", err)
		os.Exit(1)
	}
}

func run(kubeconfig, manifests string, times int) error {
	loaded, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil {
		return fmt.Errorf("reading KUBECONFIG: %w", err)
	}
	config, err := clientcmd.NewDefaultClientConfig(*loaded, nil).ClientConfig()
	if err != nil {
		return fmt.Errorf("reading KUBECONFIG: %w", err)
	}
	// Flux leaves rate limiting to the API server's priority and fairness.
	config.QPS = -1
	cluster, err := client.New(config, client.Options{})
	if err != nil {
		return err
	}
	file, err := os.Open(manifests)
	if err != nil {
		return err
	}
	defer file.Close()
	objects, err := utils.ReadObjects(file)
	if err != nil {
		return fmt.Errorf("reading manifests: %w", err)
	}
	if len(objects) == 0 {
		return fmt.Errorf("%s holds no objects", manifests)
	}

	manager := ssa.NewResourceManager(cluster, nil, ssa.Owner{Field: "kustomize-controller", Group: "kustomize.toolkit.fluxcd.io"})
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	var result report
	for range times {
		if _, err := manager.ApplyAll(ctx, objects, ssa.DefaultApplyOptions()); err != nil {
			result.Errors = append(result.Errors, err.Error())
		} else {
			result.Passed++
		}
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}
