package connect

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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/fleetstatus"
)

// These states come from Argo CD's side, and are beside those that a replica reports.
const (
	// Down: the cluster is routed to a Breakwater that has no ready replica, does not know it, or gets no request for it.
	Down fleetstatus.State = "down"
	// Unknown: no replica could be asked.
	Unknown fleetstatus.State = "unknown"
)

// NotServed reports whether Argo CD is sent to a Breakwater that is known not to serve the cluster.
func NotServed(row fleetstatus.Cluster) bool {
	return row.Routed && (row.State == Down || row.State == fleetstatus.Unreachable || row.State == fleetstatus.Unusable)
}

// answer is what the replicas of one front say together.
type answer struct {
	report fleetstatus.Report
	err    error
}

// Status returns a row for each of Argo CD's clusters, or with no Argo CD, for each of the named front's.
// Each front that a cluster is routed to is asked. If replicas are given, they are asked in place of any.
func (a *ArgoCD) Status(ctx context.Context, named Front, replicas []*url.URL) ([]fleetstatus.Cluster, error) {
	all, err := a.clusters(ctx)
	if err != nil {
		return nil, err
	}
	workloads, _ := a.workloads(ctx) // Without the right to read them, the Secrets have to do.
	routes, err := a.routesOf(named, workloads)
	if err != nil {
		return nil, err
	}
	ask := a.asker(ctx, replicas)
	if len(all) == 1 && len(all[0].secrets) == 0 && len(workloads) == 0 {
		said := ask(named)()
		if said.err != nil {
			return nil, errors.Join(a.errNotFound(), said.err)
		}
		return said.report.Clusters, nil
	}

	rows := make([]fleetstatus.Cluster, len(all))
	var asking errgroup.Group
	asking.SetLimit(atOnce)
	for i, cluster := range all {
		found := routes.of(ctx, cluster)
		front := named
		if found.front.ProxyURL != nil {
			front = found.front
		}
		said := ask(front)
		asking.Go(func() error { rows[i] = rowOf(cluster, found, said()); return nil })
	}
	err = asking.Wait()
	a.markUnreached(ctx, all, rows)
	return rows, err
}

// markUnreached finds the clusters for which Argo CD's requests do not arrive, as behind a NetworkPolicy.
// Its controller always watches a cluster that has an Application, so such a cluster is never idle.
func (a *ArgoCD) markUnreached(ctx context.Context, all []Cluster, rows []fleetstatus.Cluster) {
	isIdle := func(row fleetstatus.Cluster) bool { return row.Routed && row.State == fleetstatus.Idle }
	if !slices.ContainsFunc(rows, isIdle) {
		return
	}
	applications, _ := a.applicationsOf(ctx, all...) // Without the right to read them, idle is all that can be said.
	for i, row := range rows {
		if isIdle(row) && slices.ContainsFunc(applications, func(application application) bool { return application.server == all[i].Server }) {
			rows[i].State, rows[i].Problem = Down, "it has Applications, yet no request of Argo CD's has got through: see the controller's log"
		}
	}
}

// asker asks each front at most once.
func (a *ArgoCD) asker(ctx context.Context, replicas []*url.URL) func(Front) func() answer {
	asked := map[types.NamespacedName]func() answer{}
	return func(front Front) func() answer {
		service, isService := serviceAt(front.ProxyURL.String())
		if len(replicas) > 0 {
			service = types.NamespacedName{}
		}
		if asked[service] == nil {
			asked[service] = sync.OnceValue(func() (said answer) {
				switch {
				case len(replicas) > 0:
					said.report, said.err = AskReplicas(ctx, replicas)
				case isService:
					said.report, said.err = a.askService(ctx, service)
				default:
					said.err = errors.New("its front has no Service in this cluster: give --metrics-url")
				}
				return said
			})
		}
		return asked[service]
	}
}

func rowOf(cluster Cluster, route foundRoute, said answer) fleetstatus.Cluster {
	routed := route.front.ProxyURL != nil
	// A front for one cluster serves all that is routed to it, by whatever name.
	at := slices.IndexFunc(said.report.Clusters, func(c fleetstatus.Cluster) bool { return c.Server == cluster.Server && !c.Local })
	if at < 0 {
		at = slices.IndexFunc(said.report.Clusters, func(c fleetstatus.Cluster) bool {
			return c.Local && (c.Server == cluster.Server || routed && !said.report.Fleet || cluster.isLocal() && said.report.Fleet)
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
	case errors.Is(said.err, errNoReadyPod) || errors.Is(said.err, errNoAnswer):
		row.State, row.Problem = Down, said.err.Error()
	case apierrors.IsForbidden(said.err):
		row.State, row.Problem = Unknown, fmt.Sprintf("%v; status needs to get pods and forward their ports", said.err)
	default:
		row.State, row.Problem = Unknown, said.err.Error()
	}
	if route.problem != "" {
		row.State, row.Problem = fleetstatus.Unusable, route.problem
	}
	row.Name, row.Server, row.Local, row.Routed = cluster.Name, cluster.Server, cluster.isLocal(), routed
	if strings.Contains(row.Server, "@") {
		row.Server = ""
	}
	return row
}

// routes says where Argo CD's controller sends its requests for a cluster.
type routes struct {
	fronts      recogniser
	environment proxyRecord
	noProxy     string
	// ignoresProxyURL is known only if the controller shows its version.
	ignoresProxyURL bool
}

type foundRoute struct {
	// front has no ProxyURL unless the route leads to Breakwater.
	front Front
	// unrecognised says that there is a proxyUrl, and only a front could say whether it is its own.
	unrecognised bool
	// problem is why the route cannot work, whatever the front does.
	problem string
}

func (a *ArgoCD) routesOf(named Front, workloads []workload) (*routes, error) {
	r := &routes{fronts: recogniser{argo: a, known: []Front{named}}}
	readsProxyURL, err := a.readsProxyURL(workloads, "")
	r.ignoresProxyURL = err == nil && !readsProxyURL
	if controller, err := a.controller(workloads); err == nil {
		for _, variable := range mainContainer(controller.template.Spec).Env {
			if variable.Name == noProxyVariable {
				r.noProxy = variable.Value
			}
		}
	}
	r.environment, err = a.proxyOf(workloads)
	return r, err
}

func (r *routes) of(ctx context.Context, cluster Cluster) (found foundRoute) {
	for _, secret := range cluster.secrets {
		config, err := configOf(secret)
		if err != nil {
			found.problem = err.Error()
		}
		if config.ProxyURL == "" {
			continue
		}
		front, leads := r.fronts.frontOf(ctx, config.Route())
		record, _ := argocd.RecordOf(&secret) // A damaged one proves nothing.
		if !leads && (record == nil || !setsProxyURL(record) || record.After.ProxyURL != config.ProxyURL) {
			found.unrecognised = true
			continue
		}
		if found.front = front; r.ignoresProxyURL {
			found.problem = "this Argo CD is older than 2.14 and ignores proxyUrl: run connect again"
		}
	}
	proxy, err := url.Parse(r.environment.ProxyURL)
	if found.front.ProxyURL != nil || err != nil || len(r.environment.Servers) == 0 {
		return found
	}
	if slices.Contains(r.environment.Servers, cluster.Server) {
		found.front.ProxyURL = proxy
	} else if server, err := url.Parse(cluster.Server); err == nil && !cluster.isLocal() && !found.unrecognised && isProxied(r.noProxy, server) {
		found.front.ProxyURL = proxy
		found.problem = cmp.Or(found.problem, "it is not connected, yet the controller's HTTPS_PROXY catches it: run connect again")
	}
	return found
}
