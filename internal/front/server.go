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

	"breakwater.dev/breakwater/internal/budget"
	"breakwater.dev/breakwater/internal/fleetstatus"
)

// Server serves a handler over TLS, on any number of listeners. All its clients share its memory.
type Server struct {
	http   *http.Server
	memory *memory
	// active counts requests, since http.Server loses sight of upgraded ones.
	active atomic.Int64
}

// NewServer returns a Server that logs to ctx's logger. It divides Go's memory limit as that is now.
func NewServer(ctx context.Context, handler http.Handler, certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)) *Server {
	log := klog.FromContext(ctx)
	room, buffers := memorySizes()
	s := &Server{memory: newMemory(log, room, buffers)}
	s.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.active.Add(1)
			defer s.active.Add(-1)
			clientOf(r.Context()).begin(r)
			if verbOf(r) == verbWatch {
				if !s.memory.watches.admit(r) {
					refuseForNow(w, r, 5, "new watches must wait until others end, or until Breakwater's memory limit is raised")
					return
				}
				defer s.memory.watches.leave()
			}
			handler.ServeHTTP(w, r)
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
			MaxReadFrameSize:     frameSize,
			// With equal windows, one body that waits for the API server would hold up the client's other writes.
			MaxReceiveBufferPerStream: uploadWindow, MaxReceiveBufferPerConnection: 16 * uploadWindow,
		},
		BaseContext: func(net.Listener) context.Context {
			return budget.With(context.WithValue(klog.NewContext(context.Background(), log), memoryKey{}, s.memory), s.memory.bodies.Pool)
		},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, clientKey{}, asClientConn(conn))
		},
		ConnState: onConnState,
		ErrorLog:  slog.NewLogLogger(logr.ToSlogHandler(log), slog.LevelInfo),
	}
	return s
}

type memoryKey struct{}

// memoryOf returns no limits for a request that did not come through a Server.
func memoryOf(ctx context.Context) *memory {
	if m, ok := ctx.Value(memoryKey{}).(*memory); ok {
		return m
	}
	return &memory{}
}

// Metrics returns the metrics of the memory that is held for clients.
func (s *Server) Metrics() []prometheus.Collector { return s.memory.metrics }

// Capacity says how many more watches the process can carry.
func (s *Server) Capacity() fleetstatus.Capacity { return s.memory.watches.report() }

// Serve accepts connections until Shutdown.
func (s *Server) Serve(listener net.Listener) error {
	if _, atDoorAlready := listener.(*Tunnels); !atDoorAlready {
		listener = doorListener{listener, s.memory.door}
	}
	if err := s.http.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// ServeBeside runs the plain HTTP server of another port. That has a small door of its own,
// so that a kubelet's probe does not wait behind a crowd of clients.
func (s *Server) ServeBeside(other *http.Server, listener net.Listener) error {
	other.ConnState = onConnState
	return other.Serve(doorListener{listener, newDoor(part{budget.NewPool(4 << 20), s.memory.door.short})})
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
