package argocd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// undoPatience covers Argo CD's self-heal and a controller that watches its Secret. An owner that polls takes longer.
const undoPatience = 10 * time.Second

const holdAdvice = "take the route out of its source, or run this again with --hold, which needs no commit"

// planSettle refreshes the Applications, which also prompts self-heal, and then watches whether a route comes back.
// suspects names, for each cluster that may be routed again, who would do it.
func (d *disconnection) planSettle(suspects map[*connect.Outcome]string) {
	d.planRefresh(d.plan, false)
	if len(suspects) == 0 {
		return
	}
	d.plan.Add(nil, connect.Step{Title: "Check that no owner puts a route back", Follows: true, Apply: func(ctx context.Context) error {
		for end := time.Now().Add(undoPatience); len(suspects) > 0 && time.Now().Before(end); time.Sleep(time.Second) {
			if err := d.findUndone(ctx, suspects); err != nil {
				return err
			}
		}
		return nil
	}})
}

// findUndone fails the suspects that are routed again, and takes them off the list.
func (d *disconnection) findUndone(ctx context.Context, suspects map[*connect.Outcome]string) error {
	all, err := d.argo().Clusters(ctx)
	if err != nil {
		return err
	}
	workloads, _ := d.ArgoCD.workloads(ctx) // Without the right to read them, they have not been changed either.
	if d.routes.environment, err = proxyOf(workloads); err != nil {
		return err
	}
	maps.DeleteFunc(suspects, func(o *connect.Outcome, owner string) bool {
		at := slices.IndexFunc(all, func(cluster argocd.ManagedCluster) bool { return cluster.Server == o.Server })
		if d.routes.environment.has(o.Server) {
			owner = d.controllerOwner()
		}
		if o.Failed == nil && at >= 0 && d.routes.leads(ctx, all[at]) {
			o.Failed, o.Left = fmt.Errorf("%s has put the route back: %s", cmp.Or(owner, "another tool"), holdAdvice), nil
		}
		return o.Failed != nil
	})
	return nil
}
