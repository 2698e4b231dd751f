package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/rest"
)

// ArgoUserAgent is what Argo CD's controller, and the engine here, send to a managed cluster.
const ArgoUserAgent = "argocd-application-controller/v0.0.0 (" + runtime.GOOS + "/" + runtime.GOARCH + ") kubernetes/$Format"

// ArgoResult is what Argo CD's engine made of a cluster.
type ArgoResult struct {
	// ClusterErrors has one entry for each failed try to load the cluster.
	ClusterErrors []string `json:"clusterErrors"`
	Loaded        bool     `json:"loaded"`
	// Capabilities is what Argo CD would pass to Helm as --api-versions: each apiVersion and apiVersion/Kind.
	Capabilities []string `json:"capabilities"`
	// Watched holds apiVersion/Kind for each kind that the engine lists and watches.
	Watched []string `json:"watched"`
	// Sync is nil unless manifests were given and the cluster loaded.
	Sync *ArgoOperation `json:"sync"`
}

// ArgoOperation is the outcome of a sync.
type ArgoOperation struct {
	// Phase is Succeeded, Failed, Error or, if it outlasted Patience, Running.
	Phase     string         `json:"phase"`
	Message   string         `json:"message"`
	Resources []ArgoResource `json:"resources"`
}

// ArgoResource is the outcome for one manifest.
type ArgoResource struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Status    string `json:"status"`
	Hook      string `json:"hook"`
	Phase     string `json:"phase"`
	Message   string `json:"message"`
}

// ArgoSyncOptions describes a sync.
type ArgoSyncOptions struct {
	// Manifests is YAML, of any number of documents. With none, the engine only loads the cluster.
	Manifests string
	// Namespace is the destination, "default" by default.
	Namespace  string
	ServerSide bool
	// Namespaces limits the engine to some, as the key of that name in a cluster Secret does.
	Namespaces []string
	// Tries bounds the tries to load the cluster (1 by default), and Pause is the time between them (1 s).
	Tries int
	Pause time.Duration
}

// ArgoSyncCluster loads Argo CD's cluster cache: discovery, /openapi/v2 and a list of every kind.
// If no try succeeds, the error holds the engine's last.
func ArgoSyncCluster(ctx context.Context, config *rest.Config, tries int) (ArgoResult, error) {
	return ArgoSync(ctx, config, ArgoSyncOptions{Tries: tries})
}

// ArgoSync loads the cluster and syncs the manifests, hooks included. Unless both succeed it returns
// an error with the engine's messages, and the result as well.
func ArgoSync(ctx context.Context, config *rest.Config, options ArgoSyncOptions) (ArgoResult, error) {
	binary, err := ArgoBinary()
	if err != nil {
		return ArgoResult{}, err
	}
	args := []string{
		"-tries=" + strconv.Itoa(max(options.Tries, 1)),
		"-pause=" + cmp.Or(options.Pause, time.Second).String(),
		"-namespace=" + cmp.Or(options.Namespace, "default"),
		"-namespaces=" + strings.Join(options.Namespaces, " "),
		"-server-side=" + strconv.FormatBool(options.ServerSide),
		"-timeout=" + Patience.String(),
	}
	if options.Manifests != "" {
		dir, err := os.MkdirTemp("", "manifests-")
		if err != nil {
			return ArgoResult{}, err
		}
		defer os.RemoveAll(dir)
		path := filepath.Join(dir, "manifests.yaml")
		if err := os.WriteFile(path, []byte(options.Manifests), 0o600); err != nil {
			return ArgoResult{}, err
		}
		args = append(args, "-manifests="+path)
	}
	// The engine itself waits for ever on a list that hangs.
	ctx, cancel := context.WithTimeout(ctx, 2*Patience)
	defer cancel()
	output, err := RunClient(ctx, config, binary, args...)
	if err != nil {
		return ArgoResult{}, err
	}
	var result ArgoResult
	if err := json.Unmarshal([]byte(output.Stdout), &result); err != nil {
		return ArgoResult{}, fmt.Errorf("reading the engine's report: %w", err)
	}
	return result, result.failure()
}

func (r ArgoResult) failure() error {
	if !r.Loaded {
		return fmt.Errorf("the engine lost the cluster: %s", r.ClusterErrors[len(r.ClusterErrors)-1])
	}
	if r.Sync == nil || r.Sync.Phase == "Succeeded" {
		return nil
	}
	var details strings.Builder
	for _, resource := range r.Sync.Resources {
		fmt.Fprintf(&details, "\n%s %s: %s", resource.Kind, resource.Name, resource.Message)
	}
	return fmt.Errorf("the sync is %s: %s%s", r.Sync.Phase, r.Sync.Message, details.String())
}
