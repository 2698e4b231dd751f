package argocd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// patchApplication applies a JSON merge patch.
func (a *ArgoCD) patchApplication(ctx context.Context, application argocd.Application, patch []byte) error {
	return a.Client.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath(argocd.Path("applications", application.Namespace), application.Name).
		Param("fieldManager", connect.FieldManager).Body(patch).Do(ctx).Error()
}

func anyDeploysTo(applications []argocd.Application, cluster argocd.ManagedCluster) bool {
	return slices.ContainsFunc(applications, func(application argocd.Application) bool { return application.DeploysTo(cluster) })
}

// isStuck reports whether an Application's latest comparison has failed, although its cluster's route is in place.
func isStuck(application argocd.Application, o *connect.Outcome) bool {
	return application.Status.Sync.Status == "Unknown" && o.Left == nil && application.DeploysTo(o.ManagedCluster)
}

// hasStuckApplications finds work for a plan that is empty because the routes have arrived through Git.
func (c *connection) hasStuckApplications(ctx context.Context) bool {
	if !c.plan.Empty() || c.Whole {
		return false
	}
	applications, _ := c.argo().Applications(ctx) // Without the right to read them, they cannot be refreshed either.
	sound := c.plan.Sound()
	return slices.ContainsFunc(applications, func(application argocd.Application) bool {
		return slices.ContainsFunc(sound, func(o *connect.Outcome) bool { return isStuck(application, o) })
	})
}

// planRefresh spares the Applications of the changed clusters, and those that are stuck, a wait of some minutes
// for Argo CD's next look. The step serves no cluster, since none is the worse if it fails.
func (a *ArgoCD) planRefresh(plan *connect.Plan, evenIfEmpty bool) {
	if plan.Empty() && !evenIfEmpty {
		return
	}
	plan.Add(nil, connect.Step{Title: "Refresh the Applications", Follows: true, Apply: func(ctx context.Context) error {
		applications, err := a.argo().Applications(ctx)
		var patches errgroup.Group
		patches.SetLimit(atOnce)
		sound := plan.Sound()
		for _, application := range applications {
			if slices.ContainsFunc(sound, func(o *connect.Outcome) bool {
				return o.Changed && application.DeploysTo(o.ManagedCluster) || isStuck(application, o)
			}) {
				patches.Go(func() error {
					return a.patchApplication(ctx, application, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"normal"}}}`, argocd.RefreshAnnotation))
				})
			}
		}
		if err := errors.Join(err, patches.Wait()); err != nil {
			return fmt.Errorf("some will show the change only at Argo CD's next refresh: %w", err)
		}
		return nil
	}})
}
