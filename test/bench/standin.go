package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/harness"
)

// largeListItems are a full page, of 3 MB. A large cluster has one for each of largeKinds.
const largeListItems = 500

var largeKinds = map[string]string{
	"configmaps": "ConfigMap", "secrets": "Secret", "pods": "Pod", "services": "Service", "serviceaccounts": "ServiceAccount", "podtemplates": "PodTemplate",
}

// standIn is hundreds of clusters at little cost. It repeats a real API server's first answer to
// each read, holds watches open itself, and accepts writes without storing them.
type standIn struct {
	servers []string
	real    http.Handler
	answers sync.Map
	large   map[string][]byte
	// expired is closed to end Argo CD's watches with 410, after which it lists every kind again.
	expired atomic.Pointer[chan struct{}]
	// open and opened count Argo CD's watches.
	open, opened atomic.Int64
}

// startStandIn listens on one address for each cluster, until ctx ends.
func startStandIn(ctx context.Context, cluster *harness.Cluster, clusters, largeClusters int) (*standIn, error) {
	target, err := url.Parse(cluster.URL)
	if err != nil {
		return nil, err
	}
	anonymous, proxy := cluster.Config(harness.User{}), httputil.NewSingleHostReverseProxy(target)
	anonymous.DisableCompression, proxy.ErrorLog = true, log.New(io.Discard, "", 0)
	if proxy.Transport, err = rest.TransportFor(anonymous); err != nil {
		return nil, err
	}
	pair, err := cluster.Authority.Server()
	if err != nil {
		return nil, err
	}
	certificate, err := pair.TLS()
	if err != nil {
		return nil, err
	}
	s := &standIn{real: proxy, large: map[string][]byte{}}
	s.expired.Store(new(make(chan struct{})))
	for resource, kind := range largeKinds {
		s.large["/api/v1/"+resource] = largeList(kind)
	}
	for i := range clusters {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		server := &http.Server{
			Handler:   http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, i < largeClusters) }),
			TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}, ErrorLog: proxy.ErrorLog,
			HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 100}, // As in kube-apiserver.
		}
		context.AfterFunc(ctx, func() { server.Close() })
		go func() { _ = server.ServeTLS(listener, "", "") }() // It ends with Close.
		s.servers = append(s.servers, "https://"+listener.Addr().String())
	}
	return s, nil
}

func largeList(kind string) []byte {
	items := make([]string, largeListItems)
	for i := range items {
		items[i] = fmt.Sprintf(`{"metadata":{"name":"item-%d","namespace":"default","uid":"%s-%[1]d","annotations":{"filler":"%[3]s"}}}`, i, kind, strings.Repeat("x", 6000))
	}
	return fmt.Appendf(nil, `{"apiVersion":"v1","kind":"%sList","metadata":{"resourceVersion":"1"},"items":[%s]}`, kind, strings.Join(items, ","))
}

func (s *standIn) serve(w http.ResponseWriter, r *http.Request, large bool) {
	query, isArgoCD := r.URL.Query(), strings.HasPrefix(r.UserAgent(), "argocd")
	w.Header().Set("Content-Type", "application/json")
	switch {
	case r.Method == http.MethodPatch:
		fmt.Fprintf(w, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q}}`, path.Base(r.URL.Path))
	case r.Method != http.MethodGet, query.Has("sendInitialEvents"):
		clear(w.Header())
		s.real.ServeHTTP(w, r)
	case query.Has("watch"):
		s.watch(w, r, isArgoCD)
	case large && isArgoCD && s.large[r.URL.Path] != nil:
		_, _ = w.Write(s.large[r.URL.Path])
	default:
		s.repeat(w, r)
	}
}

func (s *standIn) watch(w http.ResponseWriter, r *http.Request, isArgoCD bool) {
	var expired chan struct{}
	if isArgoCD {
		expired = *s.expired.Load()
		s.opened.Add(1)
		s.open.Add(1)
		defer s.open.Add(-1)
	}
	_ = http.NewResponseController(w).Flush() // It fails only if the client has gone.
	select {
	case <-expired:
		fmt.Fprintln(w, `{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Expired","code":410}}`)
	case <-r.Context().Done():
	}
}

func (s *standIn) expireWatches() { close(*s.expired.Swap(new(make(chan struct{})))) }

func (s *standIn) repeat(w http.ResponseWriter, r *http.Request) {
	key := fmt.Sprint(r.URL, r.Header["Accept"], r.Header["Accept-Encoding"], r.Header["If-None-Match"], r.Header["Authorization"])
	ask, _ := s.answers.LoadOrStore(key, sync.OnceValue(func() *httptest.ResponseRecorder {
		answer := httptest.NewRecorder()
		s.real.ServeHTTP(answer, r.Clone(context.WithoutCancel(r.Context())))
		if answer.Code >= http.StatusTooManyRequests {
			s.answers.Delete(key)
		}
		return answer
	}))
	answer := ask.(func() *httptest.ResponseRecorder)()
	clear(w.Header())
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = w.Write(answer.Body.Bytes())
}
