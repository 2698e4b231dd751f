package harness_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"breakwater.dev/breakwater/test/harness"
)

// isolate leaves only the given shell scripts on PATH, and returns their folder.
func isolate(t *testing.T, scripts map[string]string) string {
	dir := t.TempDir()
	for name, script := range scripts {
		harness.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\nPATH=/usr/bin:/bin\n"+script), 0o755))
	}
	t.Setenv("PATH", dir)
	t.Setenv("KUBEBUILDER_ASSETS", "")
	t.Setenv("BREAKWATER_TOOLS", filepath.Join(dir, "tools"))
	return dir
}

func TestAssetsComeBeforeConda(t *testing.T) {
	dir := isolate(t, map[string]string{"etcd": "", "micromamba": "exit 1"})
	t.Setenv("KUBEBUILDER_ASSETS", dir)
	if path, err := harness.ProgramEtcd.Path(t.Context()); err != nil || path != filepath.Join(dir, "etcd") {
		t.Errorf("got %q, %v", path, err)
	}
	if _, err := harness.ProgramAPIServer.Path(t.Context()); err == nil || !strings.Contains(err.Error(), "KUBEBUILDER_ASSETS") {
		t.Errorf("got %v, want an error that names the setting", err)
	}
}

func TestInstallsOnceForManyCallersAndAgainAfterAFailure(t *testing.T) {
	dir := isolate(t, map[string]string{"conda": `
		mkdir -p "$5/bin" && cp "$0" "$5/bin/etcd" && echo >> "$0.calls"
		[ "$(wc -l < "$0.calls")" -gt 1 ] || { echo no network >&2; exit 1; }`})
	if _, err := harness.ProgramEtcd.Path(t.Context()); err == nil || !strings.Contains(err.Error(), "no network") {
		t.Fatalf("got %v, want conda's own error", err)
	}
	var callers errgroup.Group
	for range 4 {
		callers.Go(func() error {
			_, err := harness.ProgramEtcd.Path(t.Context())
			return err
		})
	}
	harness.Must(t, callers.Wait())
	if calls, err := os.ReadFile(filepath.Join(dir, "conda.calls")); len(calls) != 2 {
		t.Errorf("conda ran %d times (%v), want one failure and one success", len(calls), err)
	}
}

func TestFallsBackToSetupEnvtest(t *testing.T) {
	isolate(t, map[string]string{"setup-envtest": `
		[ "$1 $2" = "use 1.34.x" ] && mkdir -p "$4/k8s" && cp "$0" "$4/k8s/kube-apiserver" && printf %s "$4/k8s"`})
	_, err := harness.ProgramAPIServer.Path(t.Context())
	harness.Must(t, err)
	if _, err := harness.ProgramNginx.Path(t.Context()); err == nil || !strings.Contains(err.Error(), "PATH") {
		t.Errorf("got %v, want an error that says where to put it", err)
	}
}
