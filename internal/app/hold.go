package app

import (
	"slices"
	"strings"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/hold"
)

// newKeeper returns the keeper of withheld kinds, and the destinations by which Applications may refer to the cluster of
// --kubeconfig. A pod runs beside Argo CD, so its own cluster has the Applications even if it fronts another.
func (p *process) newKeeper(account *rest.Config) (keeper *hold.Keeper, destinations []string, err error) {
	home, err := rest.InClusterConfig()
	if err != nil {
		home = rest.CopyConfig(account)
	}
	home.UserAgent, home.QPS, home.Burst = account.UserAgent, 50, 100
	client, err := kubernetes.NewForConfig(home)
	if err != nil {
		return nil, nil, err
	}
	destinations = []string{strings.TrimRight(account.Host, "/")}
	for _, target := range p.ProxyTargets {
		destinations = append(destinations, "https://"+target)
	}
	if home.Host == account.Host {
		destinations = append(destinations, "https://"+ownClusterName, "in-cluster")
	}
	// Only the Secrets give its other names.
	if p.fleet.Namespace == "" {
		destinations = append(destinations, hold.AnyName)
	}
	slices.Sort(destinations)
	return hold.NewKeeper(client, p.HoldPolicy), slices.Compact(destinations), nil
}
