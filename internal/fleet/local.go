package fleet

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/hold"
	"breakwater.dev/breakwater/internal/upstream"
)

// Local is the cluster of --kubeconfig. It serves tunnels to its targets, and requests that come by no tunnel.
type Local struct {
	Account *rest.Config
	Callers *front.Transport
	// Targets are its addresses as [front.TunnelTarget] spells them, and Aliases those of --proxy-target as they were given.
	Targets, Aliases []string
	// IsHome says that it is also the cluster in which Breakwater runs.
	IsHome bool
}

func (f *Fleet) localConfig() upstream.Config {
	config, local := f.config.Shared, f.config.Local
	config.Account, config.Callers, config.Redial = local.Account, local.Callers, local.Callers.CloseIdleConnections
	config.Pace, config.SnapshotPath, config.FailFast = upstream.Attentive(), filepath.Join(config.CacheDir, "snapshot"), true
	config.Record = f.config.Holds.Record("", f.localDestinations)
	config.Refresh = f.refresherOf(func() (secret diagnose.Object) {
		for _, s := range f.current.Load().local {
			secret = s.source
		}
		return secret
	})
	return config
}

// localDestinations returns the names and servers by which Applications may refer to the local cluster.
func (f *Fleet) localDestinations() []string {
	local := f.config.Local
	destinations := []string{strings.TrimRight(local.Account.Host, "/")}
	for _, alias := range local.Aliases {
		destinations = append(destinations, "https://"+alias)
	}
	if local.IsHome {
		destinations = append(destinations, argocd.InCluster, argocd.InClusterName)
	}
	// Only the Secrets give its other names.
	if f.config.Namespace == "" {
		destinations = append(destinations, hold.AnyName)
	}
	for _, s := range f.current.Load().local {
		destinations = append(destinations, s.destinations...)
	}
	slices.Sort(destinations)
	return slices.Compact(destinations)
}

// refresherOf returns nil without --refresh-recovered.
func (f *Fleet) refresherOf(secret func() diagnose.Object) func(context.Context) error {
	if f.refresher == nil {
		return nil
	}
	return func(ctx context.Context) error { return f.refresher.refresh(ctx, secret()) }
}
