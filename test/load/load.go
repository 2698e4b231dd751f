// Package load runs the kube-burner jobs in the jobs folder while clients read discovery and OpenAPI.
// `make load` runs each job twice: against the API server, and through Breakwater.
package load

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
)

//go:embed jobs
var jobs embed.FS

// A Job names a kube-burner configuration in the jobs folder.
type Job string

// The jobs.
const (
	Flood   Job = "crd-flood"
	Churn   Job = "crd-churn"
	Objects Job = "objects"
)

// CRDSelector selects the CRDs that a job leaves behind.
func (j Job) CRDSelector() string { return "kube-burner.io/job=" + string(j) }

// A Burner is the path of a kube-burner program.
type Burner string

// FindBurner looks for the given program, or for kube-burner on PATH if that is empty.
func FindBurner(program string) (Burner, error) {
	path, err := exec.LookPath(cmp.Or(program, "kube-burner"))
	if err != nil {
		return "", fmt.Errorf("%w: get kube-burner 2 from https://github.com/kube-burner/kube-burner/releases, "+
			"then put it on PATH or set KUBE_BURNER to its path", err)
	}
	path, err = filepath.Abs(path)
	return Burner(path), err
}

// An Outcome is what the job and the readers saw.
type Outcome struct {
	Took      time.Duration
	JobErrors []string // The errors that kube-burner logged and went on from.
	V2        measure.Series
	Discovery measure.Series
}

// Run runs a job against the cluster in kubeconfig. Meanwhile eight clients read OpenAPI v2
// from target without a pause, and one reads discovery ten times a second.
func (b Burner) Run(ctx context.Context, job Job, kubeconfig string, target measure.Target) (Outcome, error) {
	dir, err := os.MkdirTemp("", "breakwater-load-")
	if err != nil {
		return Outcome{}, err
	}
	defer os.RemoveAll(dir)
	files, err := fs.Sub(jobs, "jobs")
	if err != nil {
		return Outcome{}, err
	}
	if err := os.CopyFS(dir, files); err != nil {
		return Outcome{}, err
	}

	var outcome Outcome
	var readers sync.WaitGroup
	stop := make(chan struct{})
	readers.Go(func() {
		outcome.V2 = measure.Readers{Target: target, Request: measure.V2(), Clients: 8}.Until(ctx, stop)
	})
	readers.Go(func() {
		paced := measure.Readers{Target: target, Request: measure.Discovery(), Clients: 1, Pause: 100 * time.Millisecond}
		outcome.Discovery = paced.Until(ctx, stop)
	})

	cmd := harness.Command(ctx, string(b), "init", "--config", string(job)+".yml",
		"--kubeconfig", kubeconfig, "--timeout", "10m", "--skip-log-file")
	cmd.Dir = dir
	start := time.Now()
	output, err := harness.Run(cmd)
	outcome.Took = time.Since(start)
	close(stop)
	readers.Wait()
	if err != nil {
		return Outcome{}, fmt.Errorf("kube-burner job %s: %w", job, err)
	}
	outcome.JobErrors = loggedErrors(output.Stdout + output.Stderr)
	return outcome, nil
}

// loggedErrors finds failed requests, which kube-burner's exit status does not show.
func loggedErrors(log string) []string {
	var found []string
	for line := range strings.Lines(log) {
		if strings.Contains(line, "level=error") {
			found = append(found, strings.TrimSpace(line))
		}
	}
	return found
}
