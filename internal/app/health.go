package app

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"breakwater.dev/breakwater/internal/fleetstatus"
)

// serveHealth answers on the metrics port, if there is one. On the front these paths belong to upstream.
func (s *server) serveHealth() error {
	if s.options.MetricsPort == 0 {
		return nil
	}
	listener, err := s.listen("--metrics-port", s.options.MetricsPort)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.gatherer(), promhttp.HandlerOpts{MaxRequestsInFlight: 16}))
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if reason := s.whyNotReady(); reason != "" {
			http.Error(w, reason, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET "+fleetstatus.Path, s.serveClusters)
	if s.options.Profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}

	health := &http.Server{Handler: mux, ReadHeaderTimeout: 15 * time.Second, IdleTimeout: 90 * time.Second, MaxHeaderBytes: 64 << 10}
	s.goUntilStopped(func() error { return s.front.ServeBeside(health, listener) }, func() { health.Close() })
	return nil
}

// whyNotReady is empty if the server is ready. No remote cluster has a say.
func (s *server) whyNotReady() string {
	switch {
	case s.stopping.Load():
		return "shutting down"
	case !s.upstream.ready():
		return "the first OpenAPI document is not built yet"
	case s.options.fleet.enabled() && !s.fleet.Ready():
		return "the fleet's clusters are not read yet"
	}
	return ""
}

// gatherer returns all the metrics.
func (s *server) gatherer() prometheus.Gatherer {
	s.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "breakwater_ready", Help: "1 if /readyz passes."}, func() float64 {
		if s.whyNotReady() != "" {
			return 0
		}
		return 1
	}))
	if !s.options.fleet.enabled() {
		return s.registry
	}
	return prometheus.Gatherers{s.registry, s.fleet}
}

// serveClusters names API servers and faults, so it is not for all who may read the metrics.
// A forwarded port arrives from these two addresses; a service mesh's traffic from others, such as 127.0.0.6.
func (s *server) serveClusters(w http.ResponseWriter, r *http.Request) {
	if host, _, _ := net.SplitHostPort(r.RemoteAddr); host != "127.0.0.1" && host != "::1" {
		http.Error(w, `this page is served only on loopback: use "breakwater status", or "kubectl port-forward"`, http.StatusForbidden)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	// It fails only if the client has gone.
	_ = json.NewEncoder(w).Encode(fleetstatus.Report{Fleet: s.options.fleet.enabled(), Clusters: s.fleet.Clusters(r.URL.Query()["cluster"]...)})
}
