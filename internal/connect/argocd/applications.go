package argocd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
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
func (p *planner) planRefresh(evenIfEmpty bool) {
	if p.plan.Empty() && !evenIfEmpty {
		return
	}
	p.plan.Add(nil, connect.Step{Title: "Refresh the Applications", Follows: true, Apply: func(ctx context.Context) error {
		applications, err := p.argo().Applications(ctx)
		var patches errgroup.Group
		patches.SetLimit(atOnce)
		sound := p.plan.Sound()
		for _, application := range applications {
			if slices.ContainsFunc(sound, func(o *connect.Outcome) bool {
				return o.Changed && application.DeploysTo(o.ManagedCluster) || isStuck(application, o)
			}) {
				patches.Go(func() error {
					return p.patchApplication(ctx, application, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"normal"}}}`, argocd.RefreshAnnotation))
				})
			}
		}
		if err := errors.Join(err, patches.Wait()); err != nil {
			return fmt.Errorf("some will show the change only at Argo CD's next refresh: %w", err)
		}
		return nil
	}})
}

type generators struct {
	Generators []generator `json:"generators"`
}

type generator struct {
	Clusters *struct {
		Selector metav1.LabelSelector `json:"selector"`
	} `json:"clusters"`
	Matrix generators `json:"matrix"`
	Merge  generators `json:"merge"`
}

// newlySelect reports whether a generator skips Argo CD's own cluster while that
// has no Secret, as any with a selector does, and would take one with these labels.
func (g generators) newlySelect(secretLabels labels.Set) bool {
	return slices.ContainsFunc(g.Generators, func(g generator) bool {
		if g.Clusters != nil {
			selector, err := metav1.LabelSelectorAsSelector(&g.Clusters.Selector)
			return err == nil && !selector.Empty() && selector.Matches(secretLabels)
		}
		return g.Matrix.newlySelect(secretLabels) || g.Merge.newlySelect(secretLabels)
	})
}

// refuseIfSelected fails if giving Argo CD's own cluster a Secret would make an
// ApplicationSet deploy there. Selecting on the Secret's type is the usual way
// to say "every cluster but this one".
func (a *ArgoCD) refuseIfSelected(ctx context.Context, secretLabels labels.Set) error {
	selecting, err := a.setsThatNeed(ctx, secretLabels)
	if len(selecting) > 0 {
		return fmt.Errorf("connecting %s needs a cluster Secret, and the ApplicationSets %q would then start to deploy to that cluster: "+
			"create the Secret yourself, with a label that their selectors exclude, and run this again", argocd.InCluster, selecting)
	}
	return err
}

// setsThatNeed names the ApplicationSets that select Argo CD's own cluster only if it has a Secret with these labels.
func (a *ArgoCD) setsThatNeed(ctx context.Context, secretLabels labels.Set) ([]string, error) {
	type applicationSet struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     generators        `json:"spec"`
	}
	var selecting []string
	err := argocd.Each(ctx, a.argo(), "applicationsets", func(set applicationSet) {
		if set.Spec.newlySelect(secretLabels) {
			selecting = append(selecting, set.Metadata.Namespace+"/"+set.Metadata.Name)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("checking which ApplicationSets select the cluster Secret: %w", err)
	}
	return selecting, nil
}
