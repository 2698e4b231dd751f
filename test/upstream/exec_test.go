package upstream

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"breakwater.dev/breakwater/test/harness"
)

func breakwater(t *testing.T, kubeconfig string, args ...string) (harness.Output, error) {
	t.Helper()
	binary, err := harness.BreakwaterBinary()
	harness.Must(t, err)
	return harness.RunClient(t.Context(), nil, "env", slices.Concat([]string{"KUBECONFIG=" + kubeconfig, binary}, args)...)
}

func program(t *testing.T, p harness.Program) string {
	t.Helper()
	path, err := p.Path(t.Context())
	harness.Must(t, err)
	return path
}

func TestExecFetchesNoSchemaThatTheCommandDoesNotRead(t *testing.T) {
	t.Parallel()
	var schemas sync.Map
	link := harness.NewLink(t, hub.Cluster, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasPrefix(r.URL.Path, "/openapi") || strings.Contains(r.URL.Path, "customresourcedefinitions") {
			schemas.Store(r.URL.Path, true)
		}
		next.ServeHTTP(w, r)
	})
	fetched := func(command ...string) (paths []any) {
		args := append([]string{"exec", "--cache-dir=" + t.TempDir(), "--", program(t, harness.ProgramKubectl)}, command...)
		_, err := breakwater(t, harness.NewKubeconfig(t, link.Config(hub.argo)), args...)
		harness.Must(t, err)
		schemas.Range(func(path, _ any) bool { paths = append(paths, path); return true })
		return paths
	}
	if paths := fetched("get", "namespaces"); len(paths) > 0 {
		t.Errorf("it fetched %v", paths)
	}
	if len(fetched("explain", "namespace")) == 0 {
		t.Error("the link sees no request for a schema")
	}
}

func TestExecAndTheCommandsOwnContext(t *testing.T) {
	t.Parallel()
	config, path := clientcmdapi.NewConfig(), filepath.Join(t.TempDir(), "kubeconfig")
	for name, p := range map[string]*plane{"hub": hub, "other": other} {
		config.Clusters[name] = &clientcmdapi.Cluster{Server: p.URL, CertificateAuthorityData: p.Authority.PEM}
		config.AuthInfos[name], config.Contexts[name] = &clientcmdapi.AuthInfo{Token: p.argo.Token}, &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	}
	config.CurrentContext = "hub"
	harness.Must(t, clientcmd.WriteToFile(*config, path))
	chart := t.TempDir()
	harness.Must(t, os.CopyFS(chart, fstest.MapFS{
		"Chart.yaml":          {Data: []byte("{apiVersion: v2, name: app, version: 1.0.0}")},
		"templates/NOTES.txt": {Data: []byte("{{ .Capabilities.APIVersions }}")},
	}))
	exec := []string{"exec", "--cache-dir=" + t.TempDir(), "--"}
	helm := []string{program(t, harness.ProgramHelm), "--kube-context", "other", "install", "app", chart, "--dry-run=server"}

	output, err := breakwater(t, path, slices.Concat(exec, helm)...)
	if harness.Must(t, err); !strings.Contains(output.Stdout, other.group) || strings.Contains(output.Stdout, hub.group) {
		t.Errorf("Helm saw another cluster: %s", output.Stdout)
	}
	output, err = breakwater(t, path, slices.Concat(exec, []string{"sh", "-c", `"$0" "$@"`}, helm)...)
	if err == nil || !strings.Contains(output.Stderr, "breakwater exec --context") {
		t.Errorf("in a script it gives %v: %s", err, output.Stderr)
	}
}

func TestASuggestionIsIndented(t *testing.T) {
	t.Parallel()
	if output, _ := breakwater(t, "", "docter"); !strings.Contains(output.Stderr, "\n  doctor") {
		t.Errorf("it says %q", output.Stderr)
	}
}

// Version 0.1 kept a stamp beside each snapshot. It held only hashes, by which a run could skip loading the snapshot.
func TestExecOpensASnapshotBesideAReleasedStamp(t *testing.T) {
	t.Parallel()
	dir, kubeconfig := t.TempDir(), harness.NewKubeconfig(t, hub.Config(hub.argo))
	args := []string{"exec", "-v=1", "--cache-dir=" + dir, "--", program(t, harness.ProgramKubectl), "api-resources"}
	_, err := breakwater(t, kubeconfig, args...)
	harness.Must(t, err)
	snapshots, _ := filepath.Glob(filepath.Join(dir, "exec", "*"))
	stamp, err := os.ReadFile("testdata/b5d0ff6/snapshot.stamp")
	if harness.Must(t, err); len(snapshots) != 1 {
		t.Fatalf("the first run left %v", snapshots)
	}
	harness.Must(t, os.WriteFile(snapshots[0]+".stamp", stamp, 0o600))
	output, err := breakwater(t, kubeconfig, args...)
	if harness.Must(t, err); !strings.Contains(output.Stderr, "Restored the snapshot") {
		t.Errorf("it says %s", output.Stderr)
	}
}
