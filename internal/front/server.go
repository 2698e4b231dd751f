package front

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// Server serves a handler over TLS, on any number of listeners. All its clients share one memory budget.
type Server struct {
	http   *http.Server
	budget *memoryBudget
	// active counts requests, since http.Server loses sight of upgraded ones.
	active atomic.Int64
}

// NewServer returns a Server that logs to ctx's logger. Its budget follows Go's memory limit at this time.
func NewServer(ctx context.Context, handler http.Handler, certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)) *Server {
	log := klog.FromContext(ctx)
	open, buffers := budgetSizes()
	s := &Server{budget: newMemoryBudget(log, open, buffers)}
	s.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.active.Add(1)
			defer s.active.Add(-1)
			s.budget.serveWithinBudget(w, r, handler)
			batchShortReply(w, r)
		}),
		TLSConfig: &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: certificate,
			// The certificate is not verified here. The handler decides what its owner gets.
			ClientAuth: tls.RequestClientCert,
		},
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams,
			// A connection keeps a buffer for its largest frame, and so does its client.
			MaxReadFrameSize: 16 << 10,
			// With equal windows, one body that waits for the API server would hold up the client's other writes.
			MaxReceiveBufferPerStream: uploadWindow, MaxReceiveBufferPerConnection: maxUnhandledUploads,
		},
		BaseContext: func(net.Listener) context.Context { return klog.NewContext(context.Background(), log) },
		ConnContext: withClientConn,
		ConnState:   func(conn net.Conn, state http.ConnState) { asClientConn(conn).setState(state) },
		ErrorLog:    slog.NewLogLogger(logr.ToSlogHandler(log), slog.LevelInfo),
	}
	return s
}

// Metrics returns the metrics of the memory budget.
func (s *Server) Metrics() []prometheus.Collector { return s.budget.metrics }

// Serve accepts connections until Shutdown.
func (s *Server) Serve(listener net.Listener) error {
	err := s.http.ServeTLS(budgetListener{listener, s.budget}, "", "")
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// ServeBeside runs the plain HTTP server of another port. Its connections and their unfinished
// headers are charged to the same budget, until a handler takes a connection over.
func (s *Server) ServeBeside(other *http.Server, listener net.Listener) error {
	other.ConnState = func(conn net.Conn, state http.ConnState) {
		client := asClientConn(conn)
		if client.setState(state); state == http.StateHijacked {
			client.release()
		}
	}
	return other.Serve(budgetListener{listener, s.budget})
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
