// Package adopt_test follows a user from installing Breakwater to leaving it.
package adopt_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/hold"
	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/harness"
)

// broken is the control plane that most tests share. Its /openapi/v2 is 503 for good.
type broken struct {
	*harness.Cluster
	reports *backend.Backend
	// front accepts tunnels on proxy, to the cluster and to its address for pods.
	front *harness.Breakwater
	proxy *harness.Port
}

var (
	shared      broken
	startShared = sync.OnceValue(func() error { return shared.start(context.Background()) })
)

// kubernetesService is the first address of the harness's Service range. Nothing listens there.
const kubernetesService = "127.9.0.1"

// The shared front also answers to these names, which are never looked up: a remote
// cluster's, and one that pods are given for their own API server, as on AKS.
const remoteName, publicName = "prod.test", "own.public.test"

func TestMain(m *testing.M) {
	status := m.Run()
	if err := shared.close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func brokenCluster(t *testing.T) *broken {
	t.Helper()
	harness.Must(t, startShared())
	return &shared
}

func (b *broken) start(ctx context.Context) (err error) {
	if b.Cluster, err = harness.StartCluster(ctx, harness.ClusterOptions{}); err != nil {
		return err
	}
	if b.reports, err = backend.Start(b.Cluster, backend.Options{Group: "reports.example.com"}); err != nil {
		return err
	}
	if err := b.reports.Register(ctx); err != nil {
		return err
	}
	if err := b.InstallCRDs(ctx, b.reports.CRD()); err != nil {
		return err
	}
	if err := b.reports.WaitOutage(ctx); err != nil {
		return fmt.Errorf("the fault did not fire: %w", err)
	}
	if b.proxy, err = harness.ReservePort(); err != nil {
		return err
	}
	b.front, err = harness.StartBreakwater(ctx, b.Cluster, harness.BreakwaterOptions{Flags: []string{
		"--proxy-port=" + b.proxy.String(), "--proxy-target=" + kubernetesService, "--tls-san=breakwater.front.svc",
		"--proxy-target=" + remoteName, "--proxy-target=" + publicName,
	}})
	if err != nil {
		return err
	}
	// As with the chart, connect finds this in place.
	return hold.Install(ctx, b.Client, "breakwater", metav1.CreateOptions{})
}

func (b *broken) close() (err error) {
	if b.front != nil {
		err = b.front.Close()
	}
	if b.reports != nil {
		b.reports.Close()
	}
	if b.Cluster != nil {
		err = errors.Join(err, b.Close())
	}
	return err
}

// through returns config with a proxy, and with that proxy's CA as the only one.
func through(config *rest.Config, proxyAddress string, ca []byte) *rest.Config {
	config = rest.CopyConfig(config)
	config.Proxy, config.CAData = http.ProxyURL(&url.URL{Scheme: "http", Host: proxyAddress}), ca
	return config
}

func binary(t *testing.T) string {
	t.Helper()
	path, err := harness.BreakwaterBinary()
	harness.Must(t, err)
	return path
}

func program(t *testing.T, program harness.Program) string {
	t.Helper()
	path, err := program.Path(t.Context())
	harness.Must(t, err)
	return path
}

// breakwater runs the binary as the cluster's administrator.
func breakwater(t *testing.T, cluster *harness.Cluster, args ...string) (harness.Output, error) {
	t.Helper()
	return harness.RunClient(t.Context(), cluster.Config(cluster.Admin), binary(t), args...)
}

// succeeds returns all that breakwater printed.
func succeeds(t *testing.T, cluster *harness.Cluster, args ...string) string {
	t.Helper()
	output, err := breakwater(t, cluster, args...)
	harness.Must(t, err)
	return output.Stdout + output.Stderr
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func wantText(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Fatalf("%q is missing from:\n%s", text, got)
		}
	}
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	harness.Must(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func apply(t *testing.T, cluster *harness.Cluster, manifests string) {
	t.Helper()
	objects, err := harness.ParseObjects(manifests)
	harness.Must(t, err)
	for _, object := range objects {
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		_, err := cluster.Dynamic.Resource(resource).Namespace(object.GetNamespace()).
			Apply(t.Context(), object.GetName(), object, metav1.ApplyOptions{FieldManager: "test", Force: true})
		harness.Must(t, err)
	}
}

func waitForLog(t *testing.T, process *harness.Process, text string) {
	t.Helper()
	harness.Eventually(t, "the log to say "+text, func() error {
		if running := process.Running(); strings.Contains(process.Log(), text) {
			return nil
		} else if !running {
			t.Fatalf("it ended without saying %q:\n%s", text, process.Log())
		}
		return errors.New(process.Log())
	})
}
