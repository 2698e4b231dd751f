package front

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/net/netutil"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// Limits on clients. Those on headers and idle connections are the API server's own.
const (
	maxHeaderBytes = 1 << 20
	idleTimeout    = 90 * time.Second
	// headerTimeout covers the TLS handshake too.
	headerTimeout  = 15 * time.Second
	maxConnections = 16384
	maxStreams     = 1000
	// stallTimeout closes an HTTP/2 connection that takes no bytes at all.
	stallTimeout = time.Minute
	// bodyTimeout is twice what the API server allows. It sets no limit on an upload to a pod or a Service.
	bodyTimeout, uploadTimeout = 2 * time.Minute, time.Hour
)

// Server serves a handler over TLS, on any number of listeners.
type Server struct {
	http *http.Server
	// active counts requests, since http.Server loses sight of upgraded ones.
	active atomic.Int64
}

// NewServer returns a Server that logs to ctx's logger.
func NewServer(ctx context.Context, handler http.Handler, certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)) *Server {
	s := &Server{}
	log := klog.FromContext(ctx)
	s.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.active.Add(1)
			defer s.active.Add(-1)
			limitBodyTime(w, r)
			handler.ServeHTTP(w, r)
			batchShortReply(w, r)
		}),
		TLSConfig: &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: certificate,
			// The certificate authenticates no one. It is asked for so that its owner can be told why.
			ClientAuth: tls.RequestClientCert,
		},
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, WriteByteTimeout: stallTimeout,
			SendPingTimeout: time.Minute, PingTimeout: 30 * time.Second,
		},
		BaseContext: func(net.Listener) context.Context { return klog.NewContext(context.Background(), log) },
		ConnContext: withBatchConn,
		ErrorLog:    slog.NewLogLogger(logr.ToSlogHandler(log), slog.LevelInfo),
	}
	return s
}

// limitBodyTime frees the connection of a caller who stops sending. Upstream's answer
// does not: net/http reads the rest of an HTTP/1.1 body before it replies.
func limitBodyTime(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength == 0 {
		return
	}
	timeout := bodyTimeout
	if strings.Contains(r.URL.Path+"/", "/proxy/") {
		timeout = uploadTimeout
	}
	// net/http lifts the deadline once the body has been read.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(timeout))
}

// Serve accepts connections until Shutdown.
func (s *Server) Serve(listener net.Listener) error {
	err := s.http.ServeTLS(batchListener{netutil.LimitListener(listener, maxConnections)}, "", "")
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// Shutdown stops accepting, calls endWatches once clients have been told to go
// elsewhere, and waits for requests to end. When ctx ends, it cuts off the rest.
func (s *Server) Shutdown(ctx context.Context, endWatches func()) error {
	// A watch that ended before its connection's GOAWAY would resume on that same connection.
	const goAwayLead = 100 * time.Millisecond
	s.http.RegisterOnShutdown(func() { time.AfterFunc(goAwayLead, endWatches) })
	err := s.http.Shutdown(ctx)
	if err == nil {
		err = wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) { return s.active.Load() == 0, nil })
	}
	return errors.Join(err, s.http.Close())
}
