package harness

import (
	"context"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"
)

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually ends the test unless check returns nil within Patience.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	if err := Until(t.Context(), func(context.Context) error { return check() }); err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

// NewCluster starts a control plane that lasts as long as the test.
func NewCluster(t testing.TB, options ClusterOptions) *Cluster {
	t.Helper()
	defer awaitSpareCPU(t)()
	cluster, err := StartCluster(t.Context(), options)
	Must(t, err)
	closeAfter(t, cluster.Process, cluster.Close)
	return cluster
}

// NewBreakwater starts a front that lasts as long as the test. A data race in it fails the test.
func NewBreakwater(t testing.TB, cluster *Cluster, options BreakwaterOptions) *Breakwater {
	t.Helper()
	front, err := StartBreakwater(t.Context(), cluster, options)
	Must(t, err)
	closeAfter(t, front.Process, front.Close)
	return front
}

func closeAfter(t testing.TB, process *Process, closeServer func() error) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(process.logTail())
		}
		if err := closeServer(); err != nil {
			t.Error(err)
		}
	})
}

// NewPort reserves a port for as long as the test lasts.
func NewPort(t testing.TB) *Port {
	t.Helper()
	port, err := ReservePort()
	Must(t, err)
	t.Cleanup(port.Release)
	return port
}

// NewKubeconfig writes config to a file that lasts as long as the test, and returns its path.
func NewKubeconfig(t testing.TB, config *rest.Config) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	Must(t, WriteKubeconfig(path, config))
	return path
}
