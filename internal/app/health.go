package app

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"breakwater.dev/breakwater/internal/diagnose/monitor"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/internal/fleet"
	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/internal/front"
)

// serveHealth answers on the metrics port, if there is one. On the secure port these paths belong to the API server.
func (p *process) serveHealth(server *front.Server, clusters *fleet.Fleet, findings *monitor.Fleet) error {
	if p.MetricsPort == 0 {
		return nil
	}
	listener, err := p.listen("--metrics-port", p.MetricsPort)
	if err != nil {
		return err
	}
	ready := func() error {
		if p.stopping.Load() {
			return errors.New("shutting down")
		}
		return clusters.Ready()
	}
	p.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "breakwater_ready", Help: "1 if /readyz passes."}, func() float64 {
		if ready() != nil {
			return 0
		}
		return 1
	}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{p.registry, clusters}, promhttp.HandlerOpts{MaxRequestsInFlight: 16}))
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.Handle("GET "+fleetstatus.Path, onLoopback(func(r *http.Request) fleetstatus.Report {
		status := clusters.Report(r.URL.Query()["cluster"]...)
		status.Capacity = server.Capacity()
		return status
	}))
	mux.Handle("GET "+fleetstatus.FindingsPath, onLoopback(func(*http.Request) []report.Cluster { return findings.Reports() }))
	if p.Profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}

	health := &http.Server{Handler: mux, ReadHeaderTimeout: 15 * time.Second, IdleTimeout: 90 * time.Second, MaxHeaderBytes: 64 << 10}
	p.goUntilStopped(func() error { return server.ServeBeside(health, listener) }, func() { health.Close() })
	return nil
}

// onLoopback serves a page that names API servers and faults, and so is not for all who may read the metrics.
// A forwarded port arrives from these two addresses; a service mesh's traffic from others, such as 127.0.0.6.
func onLoopback[T any](page func(*http.Request) T) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if host, _, _ := net.SplitHostPort(r.RemoteAddr); host != "127.0.0.1" && host != "::1" {
			http.Error(w, `this page is served only on loopback: use "breakwater status", or "kubectl port-forward"`, http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		// It fails only if the client has gone.
		_ = json.NewEncoder(w).Encode(page(r))
	}
}
