package app

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/sync/errgroup"
	"k8s.io/component-base/version"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/certs"
	"breakwater.dev/breakwater/internal/diagnose/monitor"
	"breakwater.dev/breakwater/internal/fleet"
	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/kubeconfig"
)

// server is one run of "breakwater serve".
type server struct {
	options     *Options
	registry    *prometheus.Registry
	upstream    *upstream
	fleet       *fleet.Fleet
	certificate *certs.Provider
	front       *front.Server
	findings    monitor.Fleet
	stopping    atomic.Bool

	// ctx lasts through the drain, since requests that are draining still need documents. A task's error ends it.
	ctx   context.Context
	tasks *errgroup.Group
}

// Serve runs the front until ctx ends, and then drains it.
func Serve(ctx context.Context, options *Options) error {
	if err := options.complete(); err != nil {
		return err
	}
	followContainerMemoryLimit(ctx)
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	s := &server{options: options, registry: newRegistry()}
	s.tasks, s.ctx = errgroup.WithContext(background)

	// There is nothing to drain before the start is complete.
	abortStart := context.AfterFunc(ctx, stop)
	err := s.start()
	if abortStart(); err == nil {
		select {
		case <-ctx.Done():
			s.drain(options.ShutdownDelay)
		case <-s.ctx.Done():
			s.drain(0)
		}
	}
	stop()
	if taskErr := s.tasks.Wait(); err == nil {
		return taskErr
	}
	return err
}

func newRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	info := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "breakwater_build_info", Help: "Always 1. The label gives the version.",
		ConstLabels: prometheus.Labels{"version": version.Get().GitVersion},
	})
	info.Set(1)
	registry.MustRegister(info, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

func (s *server) start() error {
	account, err := kubeconfig.ForServer(s.options.Kubeconfig, s.options.Context)
	if err != nil {
		return err
	}
	s.addOwnClusterNames(account)
	callers, err := front.NewTransport(account)
	if err != nil {
		return fmt.Errorf("cannot use the kubeconfig's certificate-authority: %w", err)
	}
	context.AfterFunc(s.ctx, callers.CloseIdleConnections)
	s.tasks.Go(func() error { followAuthority(s.ctx, account, callers); return nil })
	s.upstream, err = newUpstream(s.ctx, upstreamConfig{
		options: s.options, account: account, callers: callers, metrics: s.localMetrics(), builds: build.NewPool(),
		snapshotPath: filepath.Join(s.options.CacheDir, "snapshot"),
	})
	if err != nil {
		return err
	}
	if s.fleet, err = s.newFleet(); err != nil {
		return err
	}
	listener, err := s.listen("--secure-port", s.options.SecurePort)
	if err != nil {
		return err
	}
	if s.options.fleet.enabled() {
		s.front = front.NewServer(s.ctx, s.fleet, s.fleet.GetCertificate)
	} else {
		// The certificate may be long in coming, and /livez must answer meanwhile.
		s.front = front.NewServer(s.ctx, s.upstream.handler, func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return s.certificate.GetCertificate(hello)
		})
	}
	s.registry.MustRegister(s.front.Metrics()...)
	if err := s.serveHealth(); err != nil {
		return err
	}
	if s.certificate, err = s.provideCertificate(); err != nil {
		return err
	}
	for _, start := range []func() error{s.serveProxy, s.serveAPI, s.followFleet} {
		if err := start(); err != nil {
			return err
		}
	}
	s.tasks.Go(func() error { return s.front.Serve(listener) })
	s.tasks.Go(func() error { return s.upstream.run(s.ctx) })
	s.tasks.Go(func() error { trimWhenIdle(s.ctx, readHeapUse, debug.FreeOSMemory); return nil })
	klog.FromContext(s.ctx).Info("Serving", "address", listener.Addr().String(), "upstream", s.upstream.cluster.Address(), "version", version.Get().GitVersion)
	return nil
}

// localMetrics registers the metrics of the cluster of --kubeconfig. They name it only if it is one of several.
func (s *server) localMetrics() prometheus.Registerer {
	if !s.options.fleet.enabled() {
		return s.registry
	}
	return prometheus.WrapRegistererWith(prometheus.Labels{fleet.Label: fleet.LocalName}, s.registry)
}

// listen opens a port, which closes at the latest when the server stops.
func (s *server) listen(flag string, port uint16) (net.Listener, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(s.options.BindAddress.String(), strconv.Itoa(int(port))))
	if err != nil {
		return nil, fmt.Errorf("cannot open a port: choose another %s or --bind-address: %w", flag, err)
	}
	context.AfterFunc(s.ctx, func() { listener.Close() })
	return listener, nil
}

// goUntilStopped runs serve, and calls stop after the drain. What serve returns after that does not count.
func (s *server) goUntilStopped(serve func() error, stop func()) {
	context.AfterFunc(s.ctx, stop)
	s.tasks.Go(func() error {
		if err := serve(); s.ctx.Err() == nil {
			return err
		}
		return nil
	})
}

func (s *server) drain(delay time.Duration) {
	s.stopping.Store(true)
	log := klog.FromContext(s.ctx)
	if s.ctx.Err() == nil {
		log.Info("Shutting down", "delay", delay)
	}
	time.Sleep(delay)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), s.options.ShutdownTimeout)
	defer cancel()
	if err := s.front.Shutdown(ctx, s.fleet.EndWatches); ctx.Err() != nil {
		log.Info("Cut off the requests that outlasted --shutdown-timeout", "cause", err)
	}
}
