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

// planRefresh spares the Applications of the changed clusters a wait of some minutes for Argo CD's next look.
// The step serves no cluster, since none is the worse if it fails.
func (a *ArgoCD) planRefresh(plan *connect.Plan) {
	if plan.Empty() {
		return
	}
	plan.Add(nil, connect.Step{Title: "Refresh the Applications", Follows: true, Apply: func(ctx context.Context) error {
		applications, err := a.argo().Applications(ctx)
		var patches errgroup.Group
		patches.SetLimit(atOnce)
		sound := plan.Sound()
		for _, application := range applications {
			if slices.ContainsFunc(sound, func(o *connect.Outcome) bool { return o.Changed && application.DeploysTo(o.ManagedCluster) }) {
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
