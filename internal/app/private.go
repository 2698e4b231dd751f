package app

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/version"

	"breakwater.dev/breakwater/internal/certs"
	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/kubeconfig"
	"breakwater.dev/breakwater/internal/printable"
	"breakwater.dev/breakwater/internal/private"
)

// A start that takes longer than this is announced.
const quietStart = 2 * time.Second

// A command that ends this soon, and asks for no OpenAPI, does not pay for loading a snapshot that is current.
const shortCommand = time.Second

// ExecConfig describes one run of "breakwater exec".
type ExecConfig struct {
	Options *Options
	Command *exec.Cmd
	// Patience bounds the wait for the first schema.
	Patience time.Duration
	Progress io.Writer
}

// privateFront is the front of one command, for one cluster.
type privateFront struct {
	ExecConfig
	load     func(path, context string) (kubeconfig.User, error)
	user     kubeconfig.User
	gate     private.Gate
	target   private.Target
	upstream *upstream
	tasks    *errgroup.Group
	// schemaWanted gets a value when the command asks for OpenAPI.
	schemaWanted chan struct{}
}

// Exec runs a command through a private front, and returns the status to exit with.
func Exec(ctx context.Context, config ExecConfig) (status int, err error) {
	signals := make(chan os.Signal, 8)
	private.Notify(signals)

	// The front outlives every signal: a command that is told to stop may need it to roll back.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	gate, tasks := private.NewGate(), &errgroup.Group{}
	newFront := func(load func(path, context string) (kubeconfig.User, error)) *privateFront {
		return &privateFront{ExecConfig: config, load: load, gate: gate, tasks: tasks, schemaWanted: make(chan struct{}, 1)}
	}
	// Each client must reach the cluster that it would have reached alone, and a script may run both.
	fronts := []*privateFront{newFront(kubeconfig.ForUser)}
	switch program := strings.TrimSuffix(filepath.Base(config.Command.Path), ".exe"); {
	case !kubeconfig.HelmDiffers() || program == "kubectl":
	case program == "helm":
		fronts[0] = newFront(kubeconfig.ForHelm)
	default:
		fronts = append(fronts, newFront(kubeconfig.ForHelm))
	}
	started := make(chan error, 1)
	go func() { started <- startAny(ctx, fronts) }()
	select {
	case received := <-signals:
		// A credential plugin may be waiting for a person, and cannot be cancelled.
		return private.StatusOfSignal(received), nil
	case err := <-started:
		if err != nil {
			return private.StatusNoFront, err
		}
	}
	defer func() {
		stop()
		_ = tasks.Wait() // for the snapshot; the command has reported what failed for it
	}()

	dir, err := os.MkdirTemp("", "breakwater-exec-")
	if err != nil {
		return private.StatusNoFront, fmt.Errorf("cannot write the command's kubeconfig: %w", err)
	}
	defer os.RemoveAll(dir)
	var helm *private.Target
	if len(fronts) > 1 {
		helm = &fronts[1].target
	}
	if config.Command.Env, err = gate.Environment(dir, fronts[0].target, helm); err != nil {
		return private.StatusNoFront, fmt.Errorf("cannot write the command's kubeconfig: %w", err)
	}
	return private.Run(config.Command, signals)
}

// startAny fails only if no front starts, since the command may have no use for the other.
func startAny(ctx context.Context, fronts []*privateFront) error {
	var failures []error
	for _, p := range fronts {
		if err := p.start(ctx); err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) == len(fronts) {
		return errors.Join(failures...)
	}
	for _, err := range failures {
		fmt.Fprintln(fronts[0].Progress, "breakwater: the kubeconfig and the HELM_KUBE variables each choose a cluster, and one has no front:", printable.Line(err.Error()))
	}
	return nil
}

func (p *privateFront) start(ctx context.Context) (err error) {
	if err := p.Options.complete(); err != nil {
		return err
	}
	if p.user, err = p.load(p.Options.Kubeconfig, p.Options.Context); err != nil {
		return err
	}
	account := rest.CopyConfig(p.user.Config)
	account.UserAgent = "breakwater/" + version.Get().GitVersion
	callers, err := userTransport(account)
	if err != nil {
		return fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	// Two contexts of one cluster may be allowed to see different things.
	key := sha256.Sum256([]byte(account.Host + "\n" + p.user.Context))
	p.upstream, err = newUpstream(ctx, upstreamConfig{
		options: p.Options, account: account, callers: callers, mayBeLimited: true, metrics: prometheus.NewRegistry(),
		snapshotPath: filepath.Join(p.Options.CacheDir, "exec", fmt.Sprintf("%.12x", key)),
	})
	if err != nil {
		return err
	}
	// "serve" waits for an API server that is down, and a command should not. This
	// request has no deadline, so that a credential plugin can ask a person to log in.
	err = p.upstream.cluster.Client.Discovery().RESTClient().Get().AbsPath("/version").Do(ctx).Error()
	// Any answer but "who are you?" may be about /version alone.
	var answer apierrors.APIStatus
	if err != nil && (!errors.As(err, &answer) || apierrors.IsUnauthorized(err)) {
		return fmt.Errorf("cannot reach %s: %w", p.upstream.cluster.Address(), explain(err))
	}
	if err := p.serve(ctx); err != nil {
		return err
	}
	stamp := p.upstream.takeStamp(ctx)
	if stamp.matchesSaved() {
		p.upstream.core.ForwardDiscoveryUntilReady()
		p.tasks.Go(func() error { return p.runWhenNeeded(ctx, stamp) })
		return nil
	}
	p.tasks.Go(func() error { return p.run(ctx, stamp) })
	return p.awaitSchema(ctx)
}

func (p *privateFront) runWhenNeeded(ctx context.Context, stamp snapshotStamp) error {
	select {
	case <-p.schemaWanted:
	case <-time.After(shortCommand):
	case <-ctx.Done():
		return nil
	}
	return p.run(ctx, stamp)
}

func (p *privateFront) run(ctx context.Context, stamp snapshotStamp) error {
	err := p.upstream.run(ctx)
	if p.upstream.core.Ready() {
		stamp.save()
	}
	return err
}

// userTransport adds the user's credentials, of whatever kind, to every request.
func userTransport(account *rest.Config) (http.RoundTripper, error) {
	tlsConfig, err := rest.TLSConfigFor(account)
	if err != nil {
		return nil, err
	}
	return rest.HTTPWrappersForConfig(account, front.NewTLSTransport(tlsConfig, account.Proxy))
}

func (p *privateFront) serve(ctx context.Context) error {
	const loopback = "127.0.0.1"
	certificate, err := certs.SelfSigned(ctx, "", certs.Leaf{Names: []string{loopback}})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return fmt.Errorf("cannot open a port on loopback: %w", err)
	}
	p.target = private.Target{
		URL: "https://" + listener.Addr().String(), CA: certificate.CABundle(), Context: p.user.Context, Namespace: p.user.Namespace,
	}
	server := front.NewServer(ctx, p.gate.Guard(p), certificate.GetCertificate)
	p.tasks.Go(func() error { return server.Serve(listener) })
	p.tasks.Go(func() error {
		certificate.Run(ctx)
		// The command has ended, so there is nothing to drain.
		_ = server.Shutdown(ctx, p.upstream.handler.EndWatches)
		return nil
	})
	return nil
}

func (p *privateFront) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/openapi/") {
		select {
		case p.schemaWanted <- struct{}{}:
		default:
		}
	}
	p.upstream.handler.ServeHTTP(w, r)
}

// awaitSchema spares the command a first build that would outlast its own
// timeout, and makes sure that even a short command leaves a snapshot.
func (p *privateFront) awaitSchema(ctx context.Context) error {
	poll := time.NewTicker(10 * time.Millisecond)
	defer poll.Stop()
	slow, timeout := time.After(quietStart), time.After(p.Patience)
	for announced := false; !p.upstream.core.Ready(); {
		select {
		case <-poll.C:
			// The front forwards what it cannot serve, so the command is no worse off than without it.
			if err := p.upstream.core.Trouble(); err != nil && announced {
				fmt.Fprintln(p.Progress, "breakwater: the command runs without the schema:", printable.Line(err.Error()))
				return nil
			}
		case <-slow:
			announced = true
			fmt.Fprintln(p.Progress, "breakwater: building the schema")
		case <-timeout:
			fmt.Fprintln(p.Progress, "breakwater: the schema is not ready within --schema-timeout, so the command runs without it; -v=1 shows why")
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
