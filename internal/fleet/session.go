package fleet

import (
	"context"
	"errors"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/upstream"
)

// session is a cluster in use: all that exists from its first request until it is idle or gone.
type session struct {
	address  address
	upstream Upstream
	link     atomic.Pointer[link]
	loan     loan
	reach    reach
	requests sync.WaitGroup

	// accepted ends once the cluster has accepted a caller. Until then the session only
	// forwards, so that a stranger cannot make Breakwater watch and build for a whole fleet.
	accepted context.Context
	accept   func()
	// wanted ends once such a caller has asked for a document.
	wanted context.Context
	want   func()
	stop   func()
	// done is closed when the session has stopped, and so has every earlier one of its cluster.
	done chan struct{}
}

// open starts a session, which uses the cluster's folder only after earlier is closed.
func (f *Fleet) open(c *spec, earlier <-chan struct{}) (*session, error) {
	first, err := newLink(c)
	if err != nil {
		return nil, err
	}
	s := &session{address: c.address, done: make(chan struct{})}
	s.link.Store(first)
	s.accepted, s.accept = context.WithCancel(context.Background())
	s.wanted, s.want = context.WithCancel(context.Background())

	log := klog.FromContext(f.ctx).WithValues("cluster", c.name)
	ctx, cancel := context.WithCancel(klog.NewContext(f.ctx, log))
	config := f.config.Shared
	config.Pace, config.Cluster, config.SnapshotPath = upstream.Thrifty(), diagnose.Cluster{Name: c.name}, filepath.Join(f.dirOf(c.key()), "snapshot")
	if c.source.Kind == kindSecret {
		config.Cluster.Secret = c.source
	}
	config.Account = &rest.Config{Host: c.server.String(), UserAgent: f.config.Local.Account.UserAgent, Transport: roundTripper(s.sendOwn)}
	config.Callers = roundTripper(s.sendForCaller)
	config.Record = f.config.Holds.Record(c.server.String(), func() []string { return c.destinations })
	config.Refresh = f.refresherOf(func() diagnose.Object { return c.source })
	config.Redial = func() { s.link.Load().retire() }
	config.AwaitTurn, config.MemoryIsShort = func(ctx context.Context) { f.starts.take(ctx, s) }, f.config.MemoryIsShort
	s.upstream, err = f.newUpstream(ctx, config)
	if err != nil {
		cancel()
		return nil, err
	}
	s.stop = sync.OnceFunc(func() { s.upstream.EndWatches(); cancel() })
	go func() {
		<-earlier
		select {
		case <-s.accepted.Done():
			log.Info("Following a cluster", "server", c.server.String())
			if err := s.upstream.Run(ctx); err != nil && ctx.Err() == nil {
				log.Error(err, "Cannot follow a cluster, so all its requests are forwarded")
			}
		case <-ctx.Done():
		}
		<-ctx.Done()
		close(s.done)
		// A write or an exec stream that began before the end may finish.
		s.requests.Wait()
		s.link.Load().close()
	}()
	return s, nil
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// sendOwn carries Breakwater's own reads. It alone adds a token to a request.
func (s *session) sendOwn(r *http.Request) (*http.Response, error) {
	// A redirect, or an address in one of the cluster's documents, must not take the credentials elsewhere.
	if target, _ := front.TunnelTarget(r.URL.Host); r.URL.Scheme != "https" || target != s.address.target || !s.address.holds(path.Clean(r.URL.Path)) {
		return refuse(r, errors.New("the address is outside the cluster"))
	}
	current := s.link.Load()
	send := func(r *http.Request) (*http.Response, error) { return s.reach.send(current.own, r) }
	if current.borrows {
		return s.loan.send(r, send)
	}
	return send(withAuthorization(r, current.authorization))
}

// sendForCaller carries a request with its caller's credentials, and learns from the answer whether they are good.
func (s *session) sendForCaller(r *http.Request) (*http.Response, error) {
	current := s.link.Load()
	response, err := s.reach.sendForCaller(caller.Route(current.plain), r)
	if err != nil || !s.provesCaller(r, response.StatusCode) {
		return response, err
	}
	// Beside a certificate, a token may be anything.
	if current.borrows && !caller.HasCertificate(r) && hasToken(r) {
		s.loan.lend(r.Header.Get("Authorization"))
	}
	if response.StatusCode == http.StatusNotAcceptable {
		s.want()
	}
	s.accept()
	return response, nil
}

// provesCaller reports whether an answer shows that this cluster knows the sender.
// On a shared host, a path outside the API may be another cluster's.
func (s *session) provesCaller(r *http.Request, status int) bool {
	// The access check is answered with 406.
	if status/100 != 2 && status != http.StatusNotModified && status != http.StatusNotAcceptable {
		return false
	}
	switch root, _, _ := strings.Cut(strings.TrimPrefix(path.Clean(r.URL.Path), s.address.prefix+"/"), "/"); root {
	case "api", "apis", "openapi":
		return true
	case "version":
		// Anyone may read it, but a wrong token is refused.
		return caller.HasCertificate(r) || hasToken(r)
	}
	return false
}

// hasToken is false for a header that the API server would ignore.
func hasToken(r *http.Request) bool {
	token, bearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	return bearer && token != "" && !strings.Contains(token, " ")
}

// ServeHTTP takes a request whose path starts with the cluster's prefix.
func (s *session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.upstream.ServeHTTP(&replyWriter{w, s}, s.adapt(r))
}

// adapt adds r's certificate, and takes the prefix off its path. Like [Fleet.route], it keeps a watch's stack small.
func (s *session) adapt(r *http.Request) *http.Request {
	if certificate := s.link.Load().certificate; certificate != nil && certificate.Fingerprint == fingerprintOf(r) {
		r = caller.WithCertificate(r, certificate)
	}
	if s.address.prefix != "" {
		below, shallow := *r.URL, *r
		below.Path, below.RawPath = strings.TrimPrefix(below.Path, s.address.prefix), strings.TrimPrefix(below.RawPath, s.address.prefix)
		shallow.URL = &below
		r = &shallow
	}
	return r
}

// replyWriter adapts the headers of a reply to a remote cluster.
type replyWriter struct {
	http.ResponseWriter
	session *session
}

func (w *replyWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *replyWriter) WriteHeader(status int) {
	header := w.Header()
	switch {
	case status == http.StatusServiceUnavailable && w.session.reach.problem() != "":
		// client-go would try ten times more, where a direct client fails at once, and Argo CD's worker would wait for it.
		header.Del("Retry-After")
	case status == http.StatusMovedPermanently && strings.HasPrefix(header.Get("Location"), "/openapi/"):
		header.Set("Location", w.session.address.prefix+header.Get("Location"))
	}
	w.ResponseWriter.WriteHeader(status)
}
