package app

import (
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/front"
)

type proxyOptions struct {
	port    uint16
	targets []string
}

func (o *proxyOptions) addFlags(flags *pflag.FlagSet) {
	flags.Uint16Var(&o.port, "proxy-port", 0, "The port for HTTP CONNECT, by which clients reach the front as a proxy and keep the API server's address. 0 turns it off.")
	flags.StringSliceVar(&o.targets, "proxy-target", nil, "Another HOST or HOST:PORT by which clients know the API server. Tunnels to any address but these, the kubeconfig's and those of a fleet are refused.")
}

// proxyTargets returns the addresses that clients may ask a tunnel to.
func (s *server) proxyTargets() ([]string, error) {
	options := s.options.proxy
	if options.port == 0 {
		return nil, nil
	}
	var targets []string
	for _, address := range append([]string{s.upstream.cluster.Server().Host}, options.targets...) {
		target, err := front.TunnelTarget(address)
		if err != nil {
			return nil, fmt.Errorf("the API server's address: %w", err)
		}
		targets = append(targets, target)
	}
	return targets, nil
}

// serveProxy accepts HTTP CONNECT, and hands the tunnels to s.front.
func (s *server) serveProxy() error {
	targets, err := s.proxyTargets()
	if err != nil || len(targets) == 0 {
		return err
	}
	listener, err := s.listen("--proxy-port", s.options.proxy.port)
	if err != nil {
		return err
	}
	check := front.OnlyTargets(targets...)
	if s.options.fleet.enabled() {
		check = s.fleet.CheckTarget
	}
	// The front closes this listener with its own, when the drain begins.
	tunnels := front.NewTunnels(listener, check)
	s.goUntilStopped(func() error { return tunnels.Serve(s.front) }, func() { tunnels.Close() })
	s.goUntilStopped(func() error { return s.front.Serve(tunnels) }, func() {})
	klog.FromContext(s.ctx).Info("Accepting tunnels", "address", listener.Addr().String(), "targets", targets)
	return nil
}
