package argocd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
	"breakwater.dev/breakwater/internal/diagnose"
)

// Hold says what disconnect does about owners that would put a route back.
type Hold int

const (
	// LeaveHold neither adds nor lifts one.
	LeaveHold Hold = iota
	// AddHold keeps the clusters direct until they are connected again.
	AddHold
	// LiftHold is for leaving Breakwater for good.
	LiftHold
)

// disconnection is the making of one plan.
type disconnection struct {
	planner
	hold   Hold
	routes *routes
	// suspects names, for each cluster whose Secret may be routed again, who would do it.
	suspects map[*connect.Outcome]string
	// deleted names the Secrets that the plan deletes.
	deleted []string
	// afterRestart is for Secrets that must trust Breakwater for as long as a pod has HTTPS_PROXY.
	afterRestart []connect.Step
	// keepsMount says that something may still send Argo CD to Breakwater for its own cluster.
	keepsMount bool
}

// PlanDisconnect returns the changes that send Argo CD straight to the selected clusters. A Secret that has
// no record is changed too, if it leads to named or to anything else that is recognisably Breakwater.
func (a *ArgoCD) PlanDisconnect(ctx context.Context, selection argocd.Selection, named argocd.Breakwater, hold Hold) (_ *Plan, err error) {
	d := &disconnection{planner: planner{ArgoCD: a}, hold: hold, suspects: map[*connect.Outcome]string{}}
	if err := d.begin(ctx, selection, "disconnected"); err != nil {
		return nil, err
	}
	// "Nothing to change" about a mistyped namespace would invite an uninstall too soon.
	if isAbsent(d.all, d.workloads) {
		return nil, errors.Join(d.unread, a.errNotFound())
	}
	if d.held, err = a.readRouteHold(ctx); err != nil && hold != LeaveHold {
		return nil, fmt.Errorf("%w; --hold takes the right to write admission policies", err)
	}
	d.routes, _ = a.routesOf(named, d.workloads) // planPods reports a damaged record.
	for _, o := range d.plan.Outcomes {
		for _, secret := range o.Secrets {
			o.Failed = errors.Join(o.Failed, d.planUndo(ctx, o, &secret))
		}
	}
	switch {
	case hold == AddHold:
		d.plan.Steps = append(d.holdSteps(ctx, named), d.plan.Steps...)
	case hold == LiftHold:
		d.planLift()
	case len(d.held.Clusters) > 0:
		d.plan.Warn("an earlier --hold keeps %s direct, until connect or --hold=false", diagnose.Counted(len(d.held.Clusters), "cluster"))
	}
	// Finish with the clusters that need only their Secret changed, before any pod restarts.
	inEnvironment := func(o *connect.Outcome) bool { return d.routes.environment.has(o.Server) }
	maps.DeleteFunc(d.suspects, func(o *connect.Outcome, _ string) bool { return inEnvironment(o) })
	d.planRelease(ctx, slices.DeleteFunc(d.plan.Sound(), inEnvironment))
	d.planSettle(d.suspects)

	serves, err := d.planPods(ctx)
	connect.FailAll(serves, errors.Join(err, d.unread))
	d.plan.Steps = append(d.plan.Steps, d.afterRestart...)
	if restarted := slices.DeleteFunc(d.plan.Sound(), func(o *connect.Outcome) bool { return !inEnvironment(o) }); len(restarted) > 0 {
		suspects := map[*connect.Outcome]string{}
		for _, o := range restarted {
			if owner := d.controllerOwner(); owner != "" {
				suspects[o] = owner
			}
		}
		d.planRelease(ctx, restarted)
		d.planSettle(suspects)
	}
	d.planRemoveWaiting(ctx)
	return d.plan, nil
}

func (d *disconnection) controllerOwner() string {
	controller, _ := d.controller(d.workloads) // With none, there is no owner.
	return argocd.OwnerOf(&controller)
}

func (d *disconnection) disconnected(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	return disconnected(ctx, secret, &d.routes.Routes)
}

func (d *disconnection) planUndo(ctx context.Context, o *connect.Outcome, secret *corev1.Secret) error {
	r, err := argocd.RecordOf(secret)
	owner := ownerOf(secret)
	if route := routeOf(secret); err == nil && r == nil && d.routes.Via(ctx, route) == nil {
		if route.ProxyURL != "" {
			d.plan.Warn("the %s has a proxyUrl that is not known as Breakwater's: if it is, name it with --service or --proxy-url", nameOf(secret))
			d.keepsMount = d.keepsMount || o.IsLocal()
		}
		_, invalid := argocd.Parse(secret)
		if d.hold == LiftHold && d.held.has(o.Server) {
			d.suspects[o] = owner
		} else if d.hold == AddHold && !d.held.has(o.Server) && owner != "" && invalid == nil {
			// Its owner may route it before the hold is in force.
			d.plan.Steps = append(d.plan.Steps, d.secretStep(o, secret, secret, d.disconnected))
		}
		return nil
	}
	changed, err := d.disconnected(ctx, secret)
	if err != nil {
		return err
	}
	s := d.secretStep(o, secret, changed, d.disconnected)
	if r != nil && r.Created && owner == "" && isBare(changed) {
		// An ApplicationSet deletes what it has deployed to a cluster that it no longer selects.
		switch selecting, err := d.setsThatNeed(ctx, secret.Labels); {
		case err != nil:
			d.plan.Warn("the %s stays, with a direct route: %v", nameOf(secret), err)
		case len(selecting) > 0:
			d.plan.Warn("the %s stays, with a direct route, since the ApplicationSets %q select it", nameOf(secret), selecting)
		default:
			s, d.deleted = d.deleteSecretStep(o, secret), append(d.deleted, secret.Name)
		}
	}
	if r != nil && !r.SetsProxyURL() {
		d.afterRestart = append(d.afterRestart, s)
		return nil
	}
	// The change is made all the same: Argo CD may need it to apply the change in Git.
	d.plan.Steps = append(d.plan.Steps, s)
	if routeOf(secret) == routeOf(changed) || owner == "" && wroteConfig(secret) {
		return nil
	}
	if d.suspects[o] = owner; owner != "" && !wroteConfig(secret) && d.hold != AddHold {
		o.Left = fmt.Errorf("the %s belongs to %s, which may put the route back: %s", nameOf(secret), owner, holdAdvice)
		d.keepsMount = d.keepsMount || o.IsLocal()
	}
	return nil
}

// planPods takes the mount and the environment out of Argo CD's pods, and returns the clusters that depend on that.
func (d *disconnection) planPods(ctx context.Context) ([]*connect.Outcome, error) {
	current, err := proxyOf(d.workloads)
	wanted := current
	wanted.Servers = slices.DeleteFunc(slices.Clone(current.Servers), d.isLeftOver)
	var serves []*connect.Outcome
	var change podChange
	for _, o := range d.plan.Sound() {
		trustsBreakwater := slices.ContainsFunc(d.afterRestart, func(s connect.Step) bool { return slices.Contains(s.Serves, o) })
		if !o.IsLocal() && !trustsBreakwater && !current.has(o.Server) {
			continue
		}
		wanted, serves = wanted.without(o.Server), append(serves, o)
		switch {
		// The bundle works directly too. A hold is for a quick way back, and so spares Argo CD the restart.
		case !o.IsLocal() || d.hold == AddHold:
		case !d.keepsMount:
			change.unmount = true
		case o.Left == nil && slices.ContainsFunc(d.workloads, func(w connect.Workload) bool { return marksOf(w.Spec.Template).mounted }):
			o.Left = fmt.Errorf("the CA bundle stays mounted, since Argo CD may still be sent to Breakwater: remove proxyUrl from the config of %s, and run this again", nameOf(&o.Secrets[0]))
		}
	}
	if err != nil || len(serves) == 0 {
		return serves, err
	}
	if len(wanted.Servers) < len(current.Servers) {
		change.proxy = &wanted
	}
	steps, planned, err := d.podSteps(ctx, change)
	var deletion []connect.Step
	if err == nil && change.unmount {
		deletion, err = d.deleteBundleSteps(ctx)
	}
	if err != nil {
		return serves, err
	}
	// A pod that still has the mount cannot start again without the ConfigMap.
	if len(steps)+len(deletion)+len(d.afterRestart) > 0 || d.hasOutdatedPods(ctx, d.workloads) {
		steps = append(steps, d.waitStep(planned, false))
	}
	// With nothing mounted, Argo CD's own cluster has no part in a change of the environment for others.
	if len(deletion) == 0 && len(serves) > 1 && !current.has(argocd.InCluster) {
		serves = slices.DeleteFunc(serves, (*connect.Outcome).IsLocal)
	}
	d.plan.Add(serves, append(steps, deletion...)...)
	return serves, nil
}

// undoPatience covers Argo CD's self-heal and a controller that watches its Secret. An owner that polls takes longer.
const undoPatience = 10 * time.Second

const holdAdvice = "take the route out of its source, or run this again with --hold, which needs no commit"

// planSettle refreshes the Applications, which also prompts self-heal, and then watches whether a route comes back.
// suspects names, for each cluster that may be routed again, who would do it.
func (d *disconnection) planSettle(suspects map[*connect.Outcome]string) {
	d.planRefresh(false)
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
	workloads, _ := d.readWorkloads(ctx) // Without the right to read them, they have not been changed either.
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
