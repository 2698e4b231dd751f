package exec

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

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/version"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/certs"
	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/kubeconfig"
	"breakwater.dev/breakwater/internal/printable"
	"breakwater.dev/breakwater/internal/upstream"
)

// A start that takes longer than this is announced.
const quietStart = 2 * time.Second

// A command that ends this soon, and asks for no OpenAPI, does not pay for loading a snapshot that is current.
const shortCommand = time.Second

// Config describes one run of "breakwater exec".
type Config struct {
	upstream.Options
	Kubeconfig, Context string
	Command             *exec.Cmd
	// Patience bounds the wait for the first schema.
	Patience time.Duration
	Progress io.Writer
}

// privateFront serves one command, for one cluster.
type privateFront struct {
	Config
	load     func(path, context string) (kubeconfig.User, error)
	user     kubeconfig.User
	gate     gate
	target   target
	upstream *upstream.Upstream
	tasks    *errgroup.Group
	// schemaWanted gets a value when the command asks for OpenAPI.
	schemaWanted chan struct{}
}

// Run runs a command through Breakwater, and returns the status to exit with.
func Run(ctx context.Context, config Config) (status int, err error) {
	if err := config.Complete(); err != nil {
		return StatusNoFront, err
	}
	signals := make(chan os.Signal, 8)
	notify(signals)

	// Breakwater outlives every signal: a command that is told to stop may need it to roll back.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	gate, tasks := newGate(), &errgroup.Group{}
	newFront := func(load func(path, context string) (kubeconfig.User, error)) *privateFront {
		return &privateFront{Config: config, load: load, gate: gate, tasks: tasks, schemaWanted: make(chan struct{}, 1)}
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
		return statusOfSignal(received), nil
	case err := <-started:
		if err != nil {
			return StatusNoFront, err
		}
	}
	defer func() {
		stop()
		_ = tasks.Wait() // for the snapshot; the command has reported what failed for it
	}()

	dir, err := os.MkdirTemp("", "breakwater-exec-")
	if err != nil {
		return StatusNoFront, fmt.Errorf("cannot write the command's kubeconfig: %w", err)
	}
	defer os.RemoveAll(dir)
	var helm *target
	if len(fronts) > 1 {
		helm = &fronts[1].target
	}
	if config.Command.Env, err = gate.environment(dir, fronts[0].target, helm); err != nil {
		return StatusNoFront, fmt.Errorf("cannot write the command's kubeconfig: %w", err)
	}
	return runCommand(config.Command, signals)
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
		fmt.Fprintln(fronts[0].Progress, "breakwater: the kubeconfig and the HELM_KUBE variables each choose a cluster, and one cannot be reached:", printable.Line(err.Error()))
	}
	return nil
}

func (p *privateFront) start(ctx context.Context) (err error) {
	if p.user, err = p.load(p.Kubeconfig, p.Context); err != nil {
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
	snapshotPath := filepath.Join(p.CacheDir, "exec", fmt.Sprintf("%.12x", key))
	p.upstream, err = upstream.New(ctx, upstream.Config{
		Options: p.Options, Pace: upstream.Attentive(), Account: account, Callers: callers, Builds: build.NewPool(), SnapshotPath: snapshotPath, FailFast: true,
	})
	if err != nil {
		return err
	}
	// "serve" waits for an API server that is down, and a command should not. This
	// request has no deadline, so that a credential plugin can ask a person to log in.
	err = p.upstream.Cluster().Client.Discovery().RESTClient().Get().AbsPath("/version").Do(ctx).Error()
	// Any answer but "who are you?" may be about /version alone.
	var answer apierrors.APIStatus
	if err != nil && (!errors.As(err, &answer) || apierrors.IsUnauthorized(err)) {
		return fmt.Errorf("cannot reach %s: %w", p.upstream.Cluster().Address(), upstream.Explain(err))
	}
	if err := p.serve(ctx); err != nil {
		return err
	}
	stamp := takeStamp(ctx, p.upstream.Cluster(), snapshotPath)
	if stamp.matchesSaved() {
		p.upstream.ForwardDiscoveryUntilReady()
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
	err := p.upstream.Run(ctx)
	if state, _ := p.upstream.State(); state == fleetstatus.Serving {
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
	p.target = target{
		URL: "https://" + listener.Addr().String(), CA: certificate.CABundle(), Context: p.user.Context, Namespace: p.user.Namespace,
	}
	server := front.NewServer(ctx, p.gate.guard(p), certificate.GetCertificate)
	p.tasks.Go(func() error { return server.Serve(listener) })
	p.tasks.Go(func() error {
		certificate.Run(ctx)
		// The command has ended, so there is nothing to drain.
		_ = server.Shutdown(ctx, p.upstream.EndWatches)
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
	p.upstream.ServeHTTP(w, r)
}

// awaitSchema spares the command a first build that would outlast its own
// timeout, and makes sure that even a short command leaves a snapshot.
func (p *privateFront) awaitSchema(ctx context.Context) error {
	poll := time.NewTicker(10 * time.Millisecond)
	defer poll.Stop()
	slow, timeout := time.After(quietStart), time.After(p.Patience)
	for announced := false; ; {
		state, problem := p.upstream.State()
		if state == fleetstatus.Serving {
			return nil
		}
		select {
		case <-poll.C:
			// Breakwater forwards what it cannot serve, so the command is no worse off than without it.
			if problem != nil && announced {
				fmt.Fprintln(p.Progress, "breakwater: the command runs without the schema:", printable.Line(problem.Error()))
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
}
