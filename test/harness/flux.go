package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"k8s.io/client-go/rest"
)

var buildFlux = sync.OnceValues(func() (string, error) { return build("flux", "test/flux") })

// FluxResult is how Flux's apply engine fared.
type FluxResult struct {
	Passed int `json:"passed"`
	// Errors has one entry for each reconciliation that failed.
	Errors []string `json:"errors"`
}

// FluxApply reconciles manifests a number of times with Flux's apply engine. Each time is a
// dry run of every object, and then a real apply of those that drifted.
func FluxApply(ctx context.Context, config *rest.Config, manifests string, times int) (FluxResult, error) {
	binary, err := buildFlux()
	if err != nil {
		return FluxResult{}, err
	}
	dir, err := os.MkdirTemp("", "manifests-")
	if err != nil {
		return FluxResult{}, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "manifests.yaml")
	if err := os.WriteFile(path, []byte(manifests), 0o600); err != nil {
		return FluxResult{}, err
	}
	output, err := RunClient(ctx, config, binary, "-manifests="+path, "-times="+strconv.Itoa(times))
	if err != nil {
		return FluxResult{}, err
	}
	var result FluxResult
	if err := json.Unmarshal([]byte(output.Stdout), &result); err != nil {
		return FluxResult{}, fmt.Errorf("reading the engine's report: %w", err)
	}
	return result, nil
}
