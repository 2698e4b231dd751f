package fleet

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"breakwater.dev/breakwater/internal/certs"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/monitor"
	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/upstream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	localTarget = "kubernetes.default.svc:443"
	frontName   = "breakwater.breakwater.svc"
	idleTimeout = time.Minute
)

// fakeUpstream answers with its name and the path that it was given.
type fakeUpstream struct {
	upstream.Config
	*prometheus.Registry
	running, starting, watchesEnded atomic.Bool

	// hold, if set, keeps requests open until it is closed.
	hold chan struct{}
}

func (u *fakeUpstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if u.hold != nil {
		<-u.hold
	}
	_, _ = w.Write([]byte(u.Cluster.Name + " " + r.URL.EscapedPath()))
}

func (u *fakeUpstream) Run(ctx context.Context) error {
	u.AwaitTurn(ctx)
	u.running.Store(true)
	<-ctx.Done()
	time.Sleep(time.Second) // It saves its snapshot.
	u.running.Store(false)
	return nil
}

func (u *fakeUpstream) EndWatches()                 { u.watchesEnded.Store(true) }
func (u *fakeUpstream) Ready() error                { return nil }
func (u *fakeUpstream) Status() fleetstatus.Cluster { return fleetstatus.Cluster{} }

func (u *fakeUpstream) State() (fleetstatus.State, error) {
	if u.starting.Load() {
		return fleetstatus.Starting, nil
	}
	return fleetstatus.Serving, nil
}

type testFleet struct {
	*Fleet
	local         *fakeUpstream
	memoryIsShort atomic.Bool

	mu     sync.Mutex
	opened []*fakeUpstream
}

func newTestFleet(t *testing.T) *testFleet {
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), ktesting.NewLogger(t, ktesting.NewConfig())))
	provider, err := certs.SelfSigned(ctx, "", certs.Leaf{Names: []string{"localhost", "127.0.0.1", "kubernetes.default.svc", frontName, "front.example.test"}})
	must(t, err)
	f := &testFleet{}
	f.Fleet, err = newFleet(ctx, Config{
		Options:      Options{Namespace: "argocd", IdleTimeout: idleTimeout},
		Shared:       upstream.Config{Options: upstream.Options{CacheDir: t.TempDir()}, Findings: &monitor.Fleet{}},
		Local:        Local{Account: &rest.Config{Host: "https://10.96.0.1"}, Targets: []string{localTarget, "10.96.0.1:443"}},
		Certificates: func() Certificates { return provider }, ProxyPort: 8080, MemoryIsShort: f.memoryIsShort.Load,
	}, func(_ context.Context, config upstream.Config) (Upstream, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		made := &fakeUpstream{Config: config, Registry: prometheus.NewRegistry()}
		if f.local == nil {
			f.local, made.Cluster.Name = made, LocalName
		} else {
			f.opened = append(f.opened, made)
		}
		return made, nil
	})
	must(t, err)
	var sweeping sync.WaitGroup
	sweeping.Go(func() { wait.Until(f.sweep, sweepInterval, ctx.Done()) })
	t.Cleanup(func() {
		cancel()
		sweeping.Wait()
		for _, m := range f.members {
			<-m.view().stopped
		}
	})
	return f
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// specOf returns a spec that is older than those that come later in order.
func specOf(t *testing.T, name, server string, order int) spec {
	t.Helper()
	s := spec{name: name, source: diagnose.Object{Kind: kindSecret, Namespace: "argocd", Name: name}, created: time.Unix(int64(order), 0), credentials: credentials{authorization: "Bearer " + name}}
	s.proof, s.reachesUs = proofOf(s.credentials.authorization, s.credentials.fingerprint), true
	must(t, s.setServer(server))
	return s
}

// get sends a request through a tunnel to target, or through none if that is empty.
func (f *testFleet) get(target, path string, state *tls.ConnectionState) *httptest.ResponseRecorder {
	var local net.Addr = &net.TCPAddr{}
	if target != "" {
		local = front.TunnelAddr{Target: target}
	}
	r := httptest.NewRequestWithContext(context.WithValue(context.Background(), http.LocalAddrContextKey, local), http.MethodGet, path, nil)
	r.Host, r.TLS = "a.test:443", state
	w := httptest.NewRecorder()
	f.ServeHTTP(w, r)
	return w
}

// use starts a cluster as a request that its API server accepts does.
func (f *testFleet) use(target string) (*session, *fakeUpstream) {
	f.get(target, "/api", nil)
	s := f.current.Load().members[f.current.Load().byTarget[target][0].key()].view().session
	s.accept()
	return s, s.upstream.(*fakeUpstream)
}

func countSeries(t *testing.T, gatherer prometheus.Gatherer, name string) int {
	t.Helper()
	families, err := gatherer.Gather()
	must(t, err)
	for _, family := range families {
		if family.GetName() == name {
			return len(family.Metric)
		}
	}
	return 0
}
