package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
)

// BreakwaterOptions configures a front. The zero value is ready to use.
type BreakwaterOptions struct {
	// Flags are added to those of "breakwater serve", and so override them.
	Flags []string
	// Env is added to its environment.
	Env []string
	// Upstream becomes its kubeconfig. The default is the cluster, as BreakwaterAccount.
	Upstream *rest.Config
	// CacheDir defaults to a new folder, which Close deletes.
	CacheDir string
	// CA is what clients trust. The default is the self-signed authority in the cache folder.
	CA []byte
	// Live makes each start wait for /livez and not /readyz, so that a test can meet the first build.
	Live bool
	// Cold makes it build every schema, as do CacheDir and Live. Otherwise it starts with a snapshot of the built-in APIs.
	Cold bool
}

// Breakwater is a running "breakwater serve".
type Breakwater struct {
	// Process keeps its ports and its cache folder across restarts.
	*Process
	URL        string
	MetricsURL string
	CacheDir   string

	ca []byte
	// credentials are those of its own account and of the cluster's fixed users.
	credentials []string
	workspace   *workspace
}

// StartBreakwater starts a front and waits until it is ready. The caller must close it. The cluster
// may be nil if options.Upstream is set.
func StartBreakwater(ctx context.Context, cluster *Cluster, options BreakwaterOptions) (*Breakwater, error) {
	binary, err := BreakwaterBinary()
	if err != nil {
		return nil, err
	}
	if options.Upstream == nil {
		account, err := cluster.BreakwaterAccount(ctx)
		if err != nil {
			return nil, fmt.Errorf("setting up Breakwater's account: %w", err)
		}
		options.Upstream = cluster.Config(account)
	}
	workspace, err := newWorkspace("breakwater")
	if err != nil {
		return nil, err
	}
	securePort, metricsPort, kubeconfig := workspace.port(), workspace.port(), workspace.path("kubeconfig")
	b := &Breakwater{
		URL:        "https://" + securePort.Address(),
		MetricsURL: "http://" + metricsPort.Address(),
		CacheDir:   cmp.Or(options.CacheDir, workspace.path("cache")),
		ca:         options.CA,
		workspace:  workspace,
	}
	b.credentials = credentialsOf(options.Upstream)
	if cluster != nil {
		b.credentials = append(b.credentials, cluster.Admin.Token, cluster.Nobody.Token)
	}
	health := "/readyz"
	if options.Live {
		health = "/livez"
	}
	b.Process = &Process{
		Path: binary,
		Args: append([]string{
			"serve",
			"--kubeconfig=" + kubeconfig,
			"--bind-address=127.0.0.1",
			"--secure-port=" + securePort.String(),
			"--metrics-port=" + metricsPort.String(),
			"--cache-dir=" + b.CacheDir,
		}, options.Flags...),
		Env:     options.Env,
		LogPath: workspace.path("breakwater.log"),
		Ready: func(ctx context.Context) error {
			if options.Live && b.CA() == nil {
				return errors.New("it has not written its CA")
			}
			return probe(ctx, &rest.Config{Host: b.MetricsURL}, health)
		},
	}
	err = errors.Join(workspace.err, WriteKubeconfig(kubeconfig, options.Upstream))
	if cluster != nil && cluster.Version == Newest && !options.Cold && !options.Live && options.CacheDir == "" {
		err = errors.Join(err, lendSnapshot(ctx, binary, cluster, b.CacheDir))
	}
	if err == nil {
		err = b.startInTurn(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// CA returns the certificate that the front's clients trust, or nil if there is none yet.
func (b *Breakwater) CA() []byte {
	if b.ca != nil {
		return b.ca
	}
	// Without it a client fails with "unknown authority", which says enough.
	ca, _ := os.ReadFile(filepath.Join(b.CacheDir, "tls", "ca.crt"))
	return ca
}

// Config returns a new configuration with which user goes through the front.
func (b *Breakwater) Config(user User) *rest.Config { return user.config(b.URL, b.CA()) }

// Metrics scrapes the metrics port.
func (b *Breakwater) Metrics(ctx context.Context) (Metrics, error) {
	return Scrape(ctx, &rest.Config{Host: b.MetricsURL})
}

// Kill ends Breakwater at once, and keeps that from counting toward a crash loop. b.Process.Kill does count.
func (b *Breakwater) Kill() {
	b.Process.Kill()
	_ = os.Remove(filepath.Join(b.CacheDir, "running")) // There is none if it was not running.
}

// Close kills the front and deletes its files. It fails if any run logged a data race or a crash, or left a
// credential in its log or its cache folder.
func (b *Breakwater) Close() error {
	b.Kill()
	return errors.Join(findCrash(b.Log()), FindCredentials(b.credentials, b.LogPath, b.CacheDir), b.workspace.remove())
}
