package app

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/sync/errgroup"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/version"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/certs"
	"breakwater.dev/breakwater/internal/diagnose/monitor"
	"breakwater.dev/breakwater/internal/fleet"
	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/hold"
	"breakwater.dev/breakwater/internal/kubeconfig"
	"breakwater.dev/breakwater/internal/upstream"
)

// process runs the ports and the background work of one "breakwater serve".
type process struct {
	*Options
	registry *prometheus.Registry
	stopping atomic.Bool
	// ctx lasts through the drain, since requests that are draining still need documents. A task's error ends it.
	ctx   context.Context
	tasks *errgroup.Group
}

// Serve runs Breakwater until ctx ends, and then drains it.
func Serve(ctx context.Context, options *Options) (err error) {
	if err := options.validate(); err != nil {
		return err
	}
	followContainerMemoryLimit(ctx)
	// client-go would end the process after a panic in the handler of one cluster's informer. Now it only logs that.
	utilruntime.ReallyCrash = false
	pause, stopped := noteStart(ctx, options.CacheDir)
	defer stopped()
	// A drain that is cut short by SIGKILL is no crash.
	context.AfterFunc(ctx, stopped)
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	p := &process{Options: options, registry: newRegistry()}
	p.tasks, p.ctx = errgroup.WithContext(background)
	defer func() {
		stop()
		err = cmp.Or(err, p.tasks.Wait())
	}()
	// There is nothing to drain before the start is complete.
	abortStart := context.AfterFunc(ctx, stop)

	// The cluster of --kubeconfig.
	account, err := kubeconfig.ForServer(p.Kubeconfig, p.Context)
	if err != nil {
		return err
	}
	callers, err := front.NewTransport(account)
	if err != nil {
		return fmt.Errorf("cannot use the kubeconfig's certificate-authority: %w", err)
	}
	context.AfterFunc(p.ctx, callers.CloseIdleConnections)
	p.background(func(ctx context.Context) { followAuthority(ctx, account, callers) })
	address, _, err := rest.DefaultServerUrlFor(account)
	if err != nil {
		return err
	}
	targets, err := p.localTargets(account, address)
	if err != nil {
		return err
	}
	home := homeOf(account)
	client, clientErr := kubernetes.NewForConfig(account)
	homeClient, homeErr := kubernetes.NewForConfig(home)
	if err := cmp.Or(clientErr, homeErr); err != nil {
		return fmt.Errorf("cannot use the kubeconfig: %w", err)
	}

	// The fleet, which is that cluster alone unless the flags name more.
	findings, keeper := &monitor.Fleet{}, hold.NewKeeper(homeClient, p.HoldPolicy)
	p.registry.MustRegister(findings)
	p.background(keeper.Run)
	var certificate *certs.Provider
	var server *front.Server
	clusters, err := fleet.New(p.ctx, fleet.Config{
		Options: p.fleet,
		Shared:  upstream.Config{Options: p.Options.Options, Builds: build.NewPool(), Findings: findings, Pause: pause},
		Local:   fleet.Local{Account: account, Callers: callers, Targets: targets, Aliases: p.ProxyTargets, IsHome: home.Host == account.Host},
		Client:  client, Holds: keeper, Metrics: p.registry,
		ProxyPort: p.ProxyPort, Certificates: func() fleet.Certificates { return certificate },
		MemoryIsShort: func() bool { return server.Capacity().Headroom() == 0 },
	})
	if err != nil {
		return err
	}

	// The ports. The certificate may be long in coming, and /livez must answer meanwhile.
	listener, err := p.listen("--secure-port", p.SecurePort)
	if err != nil {
		return err
	}
	server = front.NewServer(p.ctx, clusters, clusters.GetCertificate)
	p.registry.MustRegister(server.Metrics()...)
	if err := p.serveHealth(server, clusters, findings); err != nil {
		return err
	}
	if certificate, err = p.newCertificate(account, targets); err != nil {
		return err
	}
	p.registry.MustRegister(certificate)
	p.background(certificate.Run)
	if err := p.serveProxy(server, clusters.CheckTarget); err != nil {
		return err
	}
	if p.ProxyPort != 0 {
		p.background(func(ctx context.Context) { argocd.KeepBundles(ctx, client, certificate.CABundle) })
	}
	if err := p.serveAPI(account, certificate, findings); err != nil {
		return err
	}
	if err := p.keepAPIService(account, client, certificate); err != nil {
		return err
	}
	p.tasks.Go(func() error { return server.Serve(listener) })
	p.tasks.Go(clusters.Run)
	p.background(func(ctx context.Context) { trimWhenIdle(ctx, readHeapUse, debug.FreeOSMemory) })
	log := klog.FromContext(p.ctx)
	log.Info("Serving", "address", listener.Addr().String(), "upstream", address.String(), "proxyTargets", targets, "version", version.Get().GitVersion)

	abortStart()
	select {
	case <-ctx.Done():
		p.stopping.Store(true)
		log.Info("Shutting down", "delay", p.ShutdownDelay)
		time.Sleep(p.ShutdownDelay)
	case <-p.ctx.Done():
		p.stopping.Store(true)
	}
	draining, cancel := context.WithTimeout(context.WithoutCancel(p.ctx), p.ShutdownTimeout)
	defer cancel()
	if err := server.Shutdown(draining, clusters.EndWatches); draining.Err() != nil {
		log.Info("Cut off the requests that outlasted --shutdown-timeout", "cause", err)
	}
	return nil
}

// homeOf returns the way to the cluster that has Argo CD's Applications. A pod runs beside Argo CD, even if it fronts another cluster.
func homeOf(account *rest.Config) *rest.Config {
	home, err := rest.InClusterConfig()
	if err != nil {
		home = rest.CopyConfig(account)
	}
	home.UserAgent, home.QPS, home.Burst = account.UserAgent, 50, 100
	return home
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

// background runs work that cannot fail, until the process stops.
func (p *process) background(work func(context.Context)) {
	p.tasks.Go(func() error { work(p.ctx); return nil })
}

// listen opens a port, which closes at the latest when the server stops.
func (p *process) listen(flag string, port uint16) (net.Listener, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(p.BindAddress.String(), strconv.Itoa(int(port))))
	if err != nil {
		return nil, fmt.Errorf("cannot open a port: choose another %s or --bind-address: %w", flag, err)
	}
	context.AfterFunc(p.ctx, func() { listener.Close() })
	return listener, nil
}

// goUntilStopped runs serve, and calls stop after the drain. What serve returns after that does not count.
func (p *process) goUntilStopped(serve func() error, stop func()) {
	context.AfterFunc(p.ctx, stop)
	p.tasks.Go(func() error {
		if err := serve(); p.ctx.Err() == nil {
			return err
		}
		return nil
	})
}

// serveProxy accepts HTTP CONNECT, if there is a port for it, and hands the tunnels to server.
func (p *process) serveProxy(server *front.Server, check front.TargetCheck) error {
	if p.ProxyPort == 0 {
		return nil
	}
	listener, err := p.listen("--proxy-port", p.ProxyPort)
	if err != nil {
		return err
	}
	// The server closes this listener with its own, when the drain begins.
	tunnels := front.NewTunnels(listener, check)
	p.goUntilStopped(func() error { return tunnels.Serve(server) }, func() { tunnels.Close() })
	p.goUntilStopped(func() error { return server.Serve(tunnels) }, func() {})
	return nil
}
