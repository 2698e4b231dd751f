package exec

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/version"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/certs"
	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/kubeconfig"
	"breakwater.dev/breakwater/internal/upstream"
)

const (
	// A wait for the schema that takes longer than this is announced.
	quietStart = 2 * time.Second
	// longWait is about half of the time that client-go allows for a document.
	longWait = 15 * time.Second
	// probePatience is how long the API server gets to say that its v2 is broken, beyond the time on the network.
	// That is judged by the first request, which may include a login.
	probePatience, maxRoundTrip = time.Second, 5 * time.Second
)

// privateFront serves one command, for one cluster.
type privateFront struct {
	Config
	load      func(path, context string) (kubeconfig.User, error)
	gate      gate
	tasks     *sync.WaitGroup
	mayReadV2 bool
	target    target
	upstream  *upstream.Upstream

	askedForAPIs, waitedForSchema atomic.Bool
}

func (p *privateFront) start(ctx context.Context) error {
	user, err := p.load(p.Kubeconfig, p.Context)
	if err != nil {
		return err
	}
	account := rest.CopyConfig(user.Config)
	account.UserAgent = "breakwater/" + version.Get().GitVersion
	tlsConfig, err := rest.TLSConfigFor(account)
	if err != nil {
		return fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	// This adds the user's credentials, of whatever kind, to every request.
	transport := front.NewTLSTransport(tlsConfig, account.Proxy)
	callers, err := rest.HTTPWrappersForConfig(account, transport)
	if err != nil {
		return fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	// Two contexts of one cluster may be allowed to see different things.
	key := sha256.Sum256([]byte(account.Host + "\n" + user.Context))
	p.upstream, err = upstream.New(ctx, upstream.Config{
		Options: p.Options, Pace: upstream.Attentive(), Account: account, Callers: callers, Redial: transport.CloseIdleConnections,
		Builds: build.NewPool(), SnapshotPath: filepath.Join(p.CacheDir, "exec", fmt.Sprintf("%.12x", key)), LazySchema: true,
	})
	if err != nil {
		return err
	}
	// "serve" waits for an API server that is down, and a command should not. This
	// request has no deadline, so that a credential plugin can ask a person to log in.
	asked := time.Now()
	err = p.upstream.Cluster().Client.Discovery().RESTClient().Get().AbsPath("/version").Do(ctx).Error()
	// Any answer but "who are you?" may be about /version alone.
	var answer apierrors.APIStatus
	if err != nil && (!errors.As(err, &answer) || apierrors.IsUnauthorized(err)) {
		return fmt.Errorf("cannot reach %s: %w", p.upstream.Cluster().Address(), upstream.Explain(err))
	}
	roundTrip := min(time.Since(asked), maxRoundTrip)
	// What fails from here on is forwarded, and the command reports it.
	p.tasks.Go(func() { _ = p.upstream.Run(ctx) })
	p.tasks.Go(func() { p.warnOfMissingAPIs(ctx) })
	if err := p.serve(ctx, user); err != nil {
		return err
	}
	if p.mayReadV2 {
		p.awaitEitherV2(ctx, callers, probePatience+2*roundTrip)
	}
	return nil
}

// awaitEitherV2 returns once the API server's v2 answers or Breakwater's is built. With neither, a first build could outlast the
// command's own timeout. It starts that build only if the API server's fails, or gives no answer within patience.
func (p *privateFront) awaitEitherV2(ctx context.Context, callers http.RoundTripper, patience time.Duration) {
	needed, stop := context.WithCancel(ctx)
	defer stop()
	failed := make(chan struct{})
	go func() {
		if v2Fails(needed, callers, p.upstream.Cluster().Server()) {
			close(failed)
		} else {
			stop()
		}
	}()
	select {
	case <-needed.Done():
		return
	case <-failed:
	case <-time.After(patience):
	}
	switch err := p.awaitSchema(needed); {
	case err == nil, needed.Err() != nil:
	case wait.Interrupted(err):
		p.say("the schema is not ready within --schema-timeout, so the command runs without it; -v=1 shows why")
	default:
		p.say("the command runs without the schema: " + err.Error())
	}
}

// v2Fails reports whether the API server answers /openapi/v2 with an error. It downloads no document.
func v2Fails(ctx context.Context, transport http.RoundTripper, server *url.URL) bool {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath("/openapi/v2").String(), nil)
	if err != nil {
		return false
	}
	r.Header.Set("If-None-Match", "*") // RBAC lets every user GET this path, but not HEAD it.
	response, err := transport.RoundTrip(r)
	if err != nil {
		return false
	}
	response.Body.Close()
	return response.StatusCode >= http.StatusInternalServerError
}

func (p *privateFront) serve(ctx context.Context, user kubeconfig.User) error {
	const loopback = "127.0.0.1"
	certificate, err := certs.SelfSigned(ctx, "", certs.Leaf{Names: []string{loopback}})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return fmt.Errorf("cannot open a port on loopback: %w", err)
	}
	p.target = target{URL: "https://" + listener.Addr().String(), CA: certificate.CABundle(), User: user}
	server := front.NewServer(ctx, p.gate.guard(p), certificate.GetCertificate)
	p.tasks.Go(func() { _ = server.Serve(listener) })
	p.tasks.Go(func() {
		certificate.Run(ctx)
		// The command has ended, so there is nothing to drain.
		_ = server.Shutdown(ctx, p.upstream.EndWatches)
	})
	return nil
}

func (p *privateFront) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/apis" {
		p.askedForAPIs.Store(true)
	} else if strings.HasPrefix(r.URL.Path, "/openapi/") {
		defer time.AfterFunc(longWait, func() { p.waitedForSchema.Store(true) }).Stop()
	}
	p.upstream.ServeHTTP(w, r)
}

// missedSchema reports whether the command may have given up on a schema that is still being built.
func (p *privateFront) missedSchema() bool {
	if !p.waitedForSchema.Load() {
		return false
	}
	state, _ := p.upstream.State()
	return state != fleetstatus.Serving
}

// warnOfMissingAPIs names each dead API that the command's discovery lacks. Helm would render without it, and say nothing.
func (p *privateFront) warnOfMissingAPIs(ctx context.Context) {
	warned := map[schema.GroupVersion]bool{}
	look := func(context.Context) {
		for _, gv := range p.upstream.MissingAPIs() {
			if p.askedForAPIs.Load() && !warned[gv] {
				warned[gv] = true
				p.say(fmt.Sprintf("warning: the API %s is down and its kinds are not remembered, so a chart that tests .Capabilities for them renders without them, and an upgrade deletes what is left out", gv))
			}
		}
	}
	wait.UntilWithContext(ctx, look, 50*time.Millisecond)
	look(ctx)
}

// awaitSchema has the schema built, and gives up early if that fails.
func (p *privateFront) awaitSchema(ctx context.Context) error {
	p.upstream.WantSchema()
	started, announced := time.Now(), false
	return wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, p.Patience, true, func(context.Context) (bool, error) {
		state, problem := p.upstream.State()
		if state == fleetstatus.Serving || time.Since(started) < quietStart {
			return state == fleetstatus.Serving, nil
		}
		if !announced {
			announced = true
			p.say("building the schema")
		}
		return false, problem
	})
}
