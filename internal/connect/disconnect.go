package connect

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"breakwater.dev/breakwater/internal/argocd"
)

// disconnection is the making of one plan.
type disconnection struct {
	*ArgoCD
	fronts recogniser
	plan   *Plan
	// afterRestart is for Secrets that must trust the front for as long as a pod has HTTPS_PROXY.
	afterRestart []step
	// keepsMount says that something may still send Argo CD to the front for its own cluster.
	keepsMount bool
}

// PlanDisconnect returns the changes that send Argo CD straight to the selected clusters. A Secret that has
// no record is changed too, if it leads to named or to anything else that is recognisably Breakwater.
func (a *ArgoCD) PlanDisconnect(ctx context.Context, selection Selection, named Front) (*Plan, error) {
	all, err := a.clusters(ctx)
	if err != nil {
		return nil, err
	}
	chosen, err := a.choose(all, selection)
	if err != nil {
		return nil, err
	}
	workloads, unread := a.workloads(ctx)
	// "Nothing to change" about a mistyped namespace would invite an uninstall too soon.
	if len(all) == 1 && len(all[0].secrets) == 0 && len(workloads) == 0 {
		return nil, errors.Join(unread, a.errNotFound())
	}
	d := &disconnection{ArgoCD: a, fronts: recogniser{argo: a, known: []Front{named}}, plan: newPlan("disconnected", chosen)}
	for _, o := range d.plan.outcomes {
		for _, secret := range o.secrets {
			o.failed = errors.Join(o.failed, d.planUndo(ctx, o, secret))
		}
	}
	serves, err := d.planPods(ctx, workloads, all, selection.isAll())
	failAll(serves, errors.Join(err, unread))
	d.plan.steps = append(d.plan.steps, d.afterRestart...)
	a.planRefresh(d.plan)
	return d.plan, nil
}

func (d *disconnection) planUndo(ctx context.Context, o *outcome, secret corev1.Secret) error {
	r, err := argocd.RecordOf(&secret)
	if err != nil {
		return err
	}
	var undo func(argocd.Route) argocd.Route
	config, _ := configOf(secret) // If it is bad, it has no route, and matters only with a record.
	if r != nil {
		undo = r.Undo
	} else if front, found := d.fronts.frontOf(ctx, config.Route()); found {
		undo = func(route argocd.Route) argocd.Route { return withoutFront(route, front) }
	} else {
		if config.ProxyURL != "" {
			d.plan.warn("the %s has a proxyUrl that is not known as Breakwater's: if it is, name it with --service or --proxy-url", nameOf(secret))
			d.keepsMount = d.keepsMount || o.isLocal()
		}
		return nil
	}
	change := func(secret corev1.Secret) (*corev1.Secret, error) { return disconnected(secret, undo) }
	changed, err := change(secret)
	if err != nil {
		return err
	}
	s, err := d.secretStep(o, secret, change)
	if err != nil {
		return err
	}
	if r != nil && r.Created && isBare(changed) {
		// An ApplicationSet deletes what it has deployed to a cluster that it no longer selects.
		switch selecting, err := d.setsThatNeed(ctx, secret.Labels); {
		case err != nil:
			d.plan.warn("the %s stays, with a direct route: %v", nameOf(secret), err)
		case len(selecting) > 0:
			d.plan.warn("the %s stays, with a direct route, since the ApplicationSets %q select it", nameOf(secret), selecting)
		default:
			s = d.deleteSecretStep(o, secret)
		}
	}
	if r != nil && !setsProxyURL(r) {
		d.afterRestart = append(d.afterRestart, s)
		return nil
	}
	// The change is made all the same: Argo CD may need it to apply the change in Git.
	d.plan.steps = append(d.plan.steps, s)
	if owner := ownerOf(secret.ObjectMeta); owner != "" && !wroteConfig(secret.ObjectMeta) && config.Route() != undo(config.Route()) {
		o.left = fmt.Errorf("the %s belongs to %s, which may put the route back: remove proxyUrl, serverName and Breakwater's CA from its source, and run this again",
			nameOf(secret), owner)
		d.keepsMount = d.keepsMount || o.isLocal()
	}
	return nil
}

// planPods takes the mount and the environment out of Argo CD's pods, and returns the clusters that depend on that.
func (d *disconnection) planPods(ctx context.Context, workloads []workload, all []Cluster, everything bool) ([]*outcome, error) {
	current, err := d.proxyOf(workloads)
	wanted := current.with(nil)
	// A cluster that has been removed from Argo CD is in no selection.
	wanted.Servers = slices.DeleteFunc(wanted.Servers, func(server string) bool {
		return everything && !slices.ContainsFunc(all, func(c Cluster) bool { return c.Server == server })
	})
	var serves []*outcome
	var change podChange
	for _, o := range d.plan.outcomes {
		trustsFront := slices.ContainsFunc(d.afterRestart, func(s step) bool { return slices.Contains(s.serves, o) })
		if o.failed != nil || !o.isLocal() && !trustsFront && !slices.Contains(current.Servers, o.Server) {
			continue
		}
		wanted.set(o.Server, false)
		serves = append(serves, o)
		if o.isLocal() && !d.keepsMount {
			change.unmount = true
		} else if o.isLocal() && o.left == nil && slices.ContainsFunc(workloads, func(w workload) bool { return marksOf(w.template).mounted }) {
			o.left = fmt.Errorf("the front's CA stays mounted, since Argo CD may still be sent to the front: remove proxyUrl from the config of %s, and run this again", nameOf(o.secrets[0]))
		}
	}
	if err != nil || len(serves) == 0 {
		return serves, err
	}
	if len(wanted.Servers) < len(current.Servers) {
		change.proxy = &wanted
	}
	steps, err := d.podSteps(ctx, d.plan, workloads, all, change)
	if err != nil {
		return serves, err
	}
	var deletion []step
	if change.unmount {
		if deletion, err = d.deleteBundleSteps(ctx); err != nil {
			return serves, err
		}
	}
	// A pod that still has the mount cannot start again without the ConfigMap.
	if len(steps)+len(deletion)+len(d.afterRestart) > 0 || d.hasOutdatedPods(ctx, workloads) {
		steps = append(steps, d.waitStep(workloads, false))
	}
	// With nothing mounted, Argo CD's own cluster has no part in a change of the environment for others.
	if len(deletion) == 0 && len(serves) > 1 && !slices.Contains(current.Servers, argocd.InCluster) {
		serves = slices.DeleteFunc(serves, func(o *outcome) bool { return o.isLocal() })
	}
	for _, s := range append(steps, deletion...) {
		s.serves = serves
		d.plan.steps = append(d.plan.steps, s)
	}
	return serves, nil
}
