package argocd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// disconnection is the making of one plan.
type disconnection struct {
	*ArgoCD
	routes *argocd.Routes
	plan   *connect.Plan
	// afterRestart is for Secrets that must trust Breakwater for as long as a pod has HTTPS_PROXY.
	afterRestart []connect.Step
	// keepsMount says that something may still send Argo CD to Breakwater for its own cluster.
	keepsMount bool
}

// PlanDisconnect returns the changes that send Argo CD straight to the selected clusters. A Secret that has
// no record is changed too, if it leads to named or to anything else that is recognisably Breakwater.
func (a *ArgoCD) PlanDisconnect(ctx context.Context, selection argocd.Selection, named argocd.Breakwater) (*Plan, error) {
	all, err := a.argo().Clusters(ctx)
	if err != nil {
		return nil, err
	}
	chosen, err := a.argo().Choose(all, selection)
	if err != nil {
		return nil, err
	}
	workloads, unread := a.workloads(ctx)
	// "Nothing to change" about a mistyped namespace would invite an uninstall too soon.
	if isAbsent(all, workloads) {
		return nil, errors.Join(unread, a.errNotFound())
	}
	d := &disconnection{ArgoCD: a, routes: &argocd.Routes{Client: a.Client, Known: []argocd.Breakwater{named}}, plan: connect.NewPlan("disconnected", chosen...)}
	for _, o := range d.plan.Outcomes {
		for _, secret := range o.Secrets {
			o.Failed = errors.Join(o.Failed, d.planUndo(ctx, o, &secret))
		}
	}
	serves, err := d.planPods(ctx, workloads, all, selection.IsAll())
	connect.FailAll(serves, errors.Join(err, unread))
	d.plan.Steps = append(d.plan.Steps, d.afterRestart...)
	a.planRefresh(d.plan)
	return &Plan{Plan: d.plan}, nil
}

func (d *disconnection) disconnected(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	return disconnected(ctx, secret, d.routes)
}

func (d *disconnection) planUndo(ctx context.Context, o *connect.Outcome, secret *corev1.Secret) error {
	r, err := argocd.RecordOf(secret)
	if route := routeOf(secret); err == nil && r == nil && d.routes.Via(ctx, route) == nil {
		if route.ProxyURL != "" {
			d.plan.Warn("the %s has a proxyUrl that is not known as Breakwater's: if it is, name it with --service or --proxy-url", nameOf(secret))
			d.keepsMount = d.keepsMount || o.IsLocal()
		}
		return nil
	}
	changed, err := d.disconnected(ctx, secret)
	if err != nil {
		return err
	}
	s := d.secretStep(o, secret, changed, d.disconnected)
	if r != nil && r.Created && isBare(changed) {
		// An ApplicationSet deletes what it has deployed to a cluster that it no longer selects.
		switch selecting, err := d.setsThatNeed(ctx, secret.Labels); {
		case err != nil:
			d.plan.Warn("the %s stays, with a direct route: %v", nameOf(secret), err)
		case len(selecting) > 0:
			d.plan.Warn("the %s stays, with a direct route, since the ApplicationSets %q select it", nameOf(secret), selecting)
		default:
			s = d.deleteSecretStep(o, secret)
		}
	}
	if r != nil && !r.SetsProxyURL() {
		d.afterRestart = append(d.afterRestart, s)
		return nil
	}
	// The change is made all the same: Argo CD may need it to apply the change in Git.
	d.plan.Steps = append(d.plan.Steps, s)
	if owner := argocd.OwnerOf(secret); owner != "" && !wroteConfig(secret) && routeOf(secret) != routeOf(changed) {
		o.Left = fmt.Errorf("the %s belongs to %s, which may put the route back: remove proxyUrl, serverName and Breakwater's CA from its source, and run this again",
			nameOf(secret), owner)
		d.keepsMount = d.keepsMount || o.IsLocal()
	}
	return nil
}

// planPods takes the mount and the environment out of Argo CD's pods, and returns the clusters that depend on that.
func (d *disconnection) planPods(ctx context.Context, workloads []connect.Workload, all []argocd.ManagedCluster, everything bool) ([]*connect.Outcome, error) {
	current, err := proxyOf(workloads)
	wanted := current.without()
	// A cluster that has been removed from Argo CD is in no selection.
	wanted.Servers = slices.DeleteFunc(wanted.Servers, func(server string) bool {
		return everything && !slices.ContainsFunc(all, func(c argocd.ManagedCluster) bool { return c.Server == server })
	})
	var serves []*connect.Outcome
	var change podChange
	for _, o := range d.plan.Sound() {
		trustsBreakwater := slices.ContainsFunc(d.afterRestart, func(s connect.Step) bool { return slices.Contains(s.Serves, o) })
		if !o.IsLocal() && !trustsBreakwater && !current.has(o.Server) {
			continue
		}
		wanted, serves = wanted.without(o.Server), append(serves, o)
		if o.IsLocal() && !d.keepsMount {
			change.unmount = true
		} else if o.IsLocal() && o.Left == nil && slices.ContainsFunc(workloads, func(w connect.Workload) bool { return marksOf(w.Spec.Template).mounted }) {
			o.Left = fmt.Errorf("the CA bundle stays mounted, since Argo CD may still be sent to Breakwater: remove proxyUrl from the config of %s, and run this again", nameOf(&o.Secrets[0]))
		}
	}
	if err != nil || len(serves) == 0 {
		return serves, err
	}
	if len(wanted.Servers) < len(current.Servers) {
		change.proxy = &wanted
	}
	steps, planned, err := d.podSteps(ctx, d.plan, workloads, all, change)
	var deletion []connect.Step
	if err == nil && change.unmount {
		deletion, err = d.deleteBundleSteps(ctx)
	}
	if err != nil {
		return serves, err
	}
	// A pod that still has the mount cannot start again without the ConfigMap.
	if len(steps)+len(deletion)+len(d.afterRestart) > 0 || d.hasOutdatedPods(ctx, workloads) {
		steps = append(steps, d.waitStep(planned, false))
	}
	// With nothing mounted, Argo CD's own cluster has no part in a change of the environment for others.
	if len(deletion) == 0 && len(serves) > 1 && !current.has(argocd.InCluster) {
		serves = slices.DeleteFunc(serves, (*connect.Outcome).IsLocal)
	}
	d.plan.Add(serves, append(steps, deletion...)...)
	return serves, nil
}
