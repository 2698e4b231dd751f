package argocd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
	"breakwater.dev/breakwater/internal/fleetstatus"
)

// These states come from Argo CD's side, and are beside those that a replica reports.
const (
	// Down: the cluster is routed to a Breakwater that has no ready replica, does not know it, or gets no request for it.
	Down fleetstatus.State = "down"
	// Unknown: no replica could be asked.
	Unknown fleetstatus.State = "unknown"
)

// Status is what "breakwater status" shows.
type Status struct {
	Clusters []Row     `json:"clusters"`
	Replicas []Replica `json:"replicas,omitempty"`
}

// Row is one cluster.
type Row struct {
	fleetstatus.Cluster
	// Held says that "disconnect --hold" keeps it direct.
	Held bool `json:"held,omitempty"`
}

// Replica says how full one replica is. Headroom is how many more watches fit.
type Replica struct {
	fleetstatus.Capacity
	Headroom int `json:"headroom"`
}

// StatusOf returns what the replicas at these metrics addresses say, with nothing known of Argo CD.
func StatusOf(ctx context.Context, replicas []*url.URL) (Status, error) {
	said := askReplicas(ctx, replicas)
	return said.status(), said.err
}

func (a answer) status() (status Status) {
	for _, cluster := range a.report.Clusters {
		status.Clusters = append(status.Clusters, Row{Cluster: cluster})
	}
	for _, capacity := range a.capacities {
		status.Replicas = append(status.Replicas, Replica{capacity, capacity.Headroom()})
	}
	return status
}

// NotServed reports whether Argo CD is sent to a Breakwater that is known not to serve the cluster.
func NotServed(row fleetstatus.Cluster) bool {
	return row.Routed && (row.State == Down || row.State == fleetstatus.Unreachable || row.State == fleetstatus.Unusable)
}

// Status returns a row for each of Argo CD's clusters, or with no Argo CD, for each of the named Breakwater's.
// Each Breakwater that a cluster is routed to is asked. If replicas are given, they are asked in place of any.
func (a *ArgoCD) Status(ctx context.Context, named argocd.Breakwater, replicas []*url.URL) (Status, error) {
	all, err := a.argo().Clusters(ctx)
	if err != nil {
		return Status{}, err
	}
	workloads, _ := a.readWorkloads(ctx) // Without the right to read them, the Secrets have to do.
	if isAbsent(all, workloads) {
		said := a.ask(ctx, named.ProxyURL, replicas)
		if said.err != nil {
			return Status{}, errors.Join(a.errNotFound(), said.err)
		}
		return said.status(), nil
	}
	routes, err := a.routesOf(named, workloads)
	if err != nil {
		return Status{}, err
	}
	applications := sync.OnceValue(func() []argocd.Application {
		found, _ := a.argo().Applications(ctx) // Without the right to read them, idle is all that can be said.
		return found
	})

	held, err := a.readRouteHold(ctx)
	if err != nil && !apierrors.IsForbidden(err) {
		return Status{}, err
	}
	rows := make([]Row, len(all))
	// Each Breakwater is asked once, however many clusters go through it.
	answers := map[types.NamespacedName]func() answer{}
	var services []types.NamespacedName
	var asking errgroup.Group
	asking.SetLimit(atOnce)
	for i, cluster := range all {
		found := routes.of(ctx, cluster)
		proxy := cmp.Or(found.proxy, named.ProxyURL)
		var service types.NamespacedName
		if len(replicas) == 0 {
			service, _ = argocd.ServiceAt(proxy.Hostname())
		}
		if answers[service] == nil {
			answers[service] = sync.OnceValue(func() answer { return a.ask(ctx, proxy, replicas) })
			services = append(services, service)
		}
		said := answers[service]
		asking.Go(func() error {
			rows[i] = Row{rowOf(cluster, found, said()), held.has(cluster.Server)}
			// The controller always watches a cluster that has an Application, so something such as a NetworkPolicy is in its way.
			if rows[i].Routed && rows[i].State == fleetstatus.Idle && anyDeploysTo(applications(), cluster) {
				rows[i].State, rows[i].Problem = Down, "it has Applications, yet no request of Argo CD's has got through: see the controller's log"
			}
			return nil
		})
	}
	err = asking.Wait()
	status := Status{Clusters: rows}
	for _, service := range services {
		status.Replicas = append(status.Replicas, answers[service]().status().Replicas...)
	}
	return status, err
}

func rowOf(cluster argocd.ManagedCluster, route foundRoute, said answer) fleetstatus.Cluster {
	routed := route.proxy != nil
	// A Breakwater for one cluster serves all that is routed to it, by whatever name.
	at := slices.IndexFunc(said.report.Clusters, func(c fleetstatus.Cluster) bool { return c.Server == cluster.Server && !c.Local })
	if at < 0 {
		at = slices.IndexFunc(said.report.Clusters, func(c fleetstatus.Cluster) bool {
			return c.Local && (c.Server == cluster.Server || routed && !said.report.Fleet || cluster.IsLocal() && said.report.Fleet)
		})
	}
	var row fleetstatus.Cluster
	switch {
	case at >= 0:
		row = said.report.Clusters[at]
		routed = routed || row.Routed && !row.Local && route.unrecognised
	case !routed:
	case said.err == nil:
		row.State, row.Problem = Down, "its Breakwater does not know this cluster"
	case errors.Is(said.err, connect.ErrNoReadyPod) || errors.Is(said.err, errNoAnswer):
		row.State, row.Problem = Down, said.err.Error()
	case apierrors.IsForbidden(said.err):
		row.State, row.Problem = Unknown, fmt.Sprintf("%v; status needs to get pods and forward their ports", said.err)
	default:
		row.State, row.Problem = Unknown, said.err.Error()
	}
	if route.problem != "" {
		row.State, row.Problem = fleetstatus.Unusable, route.problem
	}
	row.Name, row.Server, row.Local, row.Routed = cluster.Name, cluster.Server, cluster.IsLocal(), routed
	if strings.Contains(row.Server, "@") {
		row.Server = ""
	}
	return row
}

// routes says where Argo CD's controller sends its requests for a cluster.
type routes struct {
	argocd.Routes
	environment proxyRecord
	noProxy     string
	// router is nil unless the controller shows its version.
	router router
}

type foundRoute struct {
	// proxy is nil unless the route leads to Breakwater.
	proxy *url.URL
	// unrecognised says that there is a proxyUrl, and only Breakwater could say whether it is its own.
	unrecognised bool
	// problem is why the route cannot work, whatever Breakwater does.
	problem string
}

func (a *ArgoCD) routesOf(named argocd.Breakwater, workloads []connect.Workload) (r *routes, err error) {
	r = &routes{Routes: argocd.Routes{Client: a.Client, Known: []argocd.Breakwater{named}}}
	r.router, _ = a.routerFor(workloads, "")
	if controller, err := a.controller(workloads); err == nil {
		r.noProxy = connect.Variable(mainContainer(controller.Spec.Template.Spec).Env, noProxyVariable).Value
	}
	r.environment, err = proxyOf(workloads)
	return r, err
}

// leads is like of, but leaves out a cluster that the controller's proxy catches by accident.
func (r *routes) leads(ctx context.Context, cluster argocd.ManagedCluster) bool {
	return r.environment.has(cluster.Server) || slices.ContainsFunc(cluster.Secrets, func(secret corev1.Secret) bool { return r.Via(ctx, routeOf(&secret)) != nil })
}

func (r *routes) of(ctx context.Context, cluster argocd.ManagedCluster) (found foundRoute) {
	for _, secret := range cluster.Secrets {
		described, err := argocd.Parse(&secret)
		switch _, via, _ := r.Direct(ctx, &secret); { // A damaged record proves nothing.
		case err != nil:
			found.problem = err.Error()
		case via == nil:
			found.unrecognised = found.unrecognised || described.Config.ProxyURL != ""
		case r.router == byEnvironment{}:
			found.proxy, found.problem = via.ProxyURL, "this Argo CD is older than 2.14 and ignores proxyUrl: run connect again"
		default:
			found.proxy = via.ProxyURL
		}
	}
	proxy, err := url.Parse(r.environment.ProxyURL)
	if found.proxy != nil || err != nil || len(r.environment.Servers) == 0 {
		return found
	}
	if r.environment.has(cluster.Server) {
		found.proxy = proxy
	} else if server, err := url.Parse(cluster.Server); err == nil && !cluster.IsLocal() && !found.unrecognised && connect.IsProxied(r.noProxy, server) {
		found.proxy, found.problem = proxy, cmp.Or(found.problem, "it is not connected, yet the controller's HTTPS_PROXY catches it: run connect again")
	}
	return found
}
