package argocd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// Options shape the plan for a connection.
type Options struct {
	// Version is Argo CD's. If empty, it is read from the controller's workload.
	Version string
	// NoProxy is more that an Argo CD before 2.14 must go on reaching directly.
	NoProxy []string

	// SkipCheck plans for every cluster, and not only for those that Breakwater answers for.
	SkipCheck    bool
	CheckTimeout time.Duration
	// Token stands in for credentials that come from a plugin: a command found in a Secret is never run.
	Token string
	// Progress is told of each check that passes.
	Progress io.Writer

	// Whole plans what is already in place too, for a tool that holds the whole state.
	Whole bool
	// FieldsOnly leaves every Secret to its owner, and Force leaves none.
	FieldsOnly, Force bool
	// WholeCA prints each Secret's finished caData in place of what to append to it.
	WholeCA bool
	// MountCA gives Argo CD's pods a CA bundle that includes Breakwater's, for the cluster in which they run.
	MountCA bool
	// Wait lets those pods restart before they are sent to Breakwater.
	Wait bool
}

// connection is the making of one plan.
type connection struct {
	planner
	Options
	front  connect.Front
	router router
	// seen is what the checks have found.
	seen map[*connect.Outcome]inspection
}

// PlanConnect checks the selected clusters through front, and returns the changes that send Argo CD there for those that pass.
func (a *ArgoCD) PlanConnect(ctx context.Context, selection argocd.Selection, front connect.Front, options Options) (*Plan, error) {
	c := &connection{planner: planner{ArgoCD: a}, Options: options, front: front, seen: map[*connect.Outcome]inspection{}}
	if err := c.prepare(ctx, selection); err != nil {
		return nil, err
	}
	for _, o := range c.plan.Outcomes {
		o.Failed = c.validate(o.ManagedCluster)
	}
	if !c.SkipCheck {
		if err := c.checkAll(ctx); err != nil {
			return nil, err
		}
	}

	c.warnOfKeptHooks()

	// Argo CD's pods must trust Breakwater before the Secret of their own cluster sends them to it.
	var afterRestart []connect.Step
	for _, o := range c.plan.Sound() {
		var steps []connect.Step
		if steps, o.Failed = c.planSecrets(ctx, o); o.IsLocal() {
			afterRestart = steps
		} else {
			c.plan.Steps = append(c.plan.Steps, steps...)
		}
	}
	c.planPods(ctx)
	c.plan.Steps = append(c.plan.Steps, afterRestart...)
	if len(c.plan.Sound()) > 0 && !c.FieldsOnly {
		c.planInstallWaiting(ctx)
	}
	c.planLift()
	if c.router != (byEnvironment{}) && !c.plan.Empty() && strings.Contains(front.ProxyURL.Host, ".svc") {
		c.plan.Warn("argocd --core runs on your machine, where it cannot reach %s. For a connected cluster, go through Argo CD's server instead: "+
			"argocd login --port-forward --port-forward-namespace=%s", front.ProxyURL.Host, a.Namespace)
	}
	c.planRefresh(c.hasStuckApplications(ctx))
	return c.plan, nil
}

func (c *connection) prepare(ctx context.Context, selection argocd.Selection) (err error) {
	if err := c.begin(ctx, selection, "connected"); err != nil {
		return err
	}
	// Without the right to read it, a hold shows when it refuses a change.
	if c.held, err = c.readRouteHold(ctx); err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	// With the version given, a remote cluster's proxyUrl takes no right but to its Secret.
	if c.unread != nil && c.Version == "" {
		return fmt.Errorf("%w; or give --argocd-version", c.unread)
	}
	if c.router, err = c.routerFor(c.workloads, c.Version); err != nil {
		return err
	}
	chosen := c.plan.Outcomes
	if c.unread != nil && (c.router == byEnvironment{} || slices.ContainsFunc(chosen, (*connect.Outcome).IsLocal)) {
		return c.unread
	}

	// Connecting Argo CD's own cluster restarts Argo CD, which is too much for a cluster that it does not use.
	if at := slices.IndexFunc(chosen, func(o *connect.Outcome) bool { return len(o.Secrets) == 0 }); c.everything && at >= 0 && len(chosen) > 1 {
		if applications, err := c.argo().Applications(ctx); err == nil && !anyDeploysTo(applications, chosen[at].ManagedCluster) {
			c.plan.Outcomes = slices.Delete(c.plan.Outcomes, at, at+1)
			c.plan.Warn("Argo CD's own cluster is left out, since it has no Secret and no Application; --cluster=in-cluster connects it")
		}
	}
	if c.Token != "" && len(c.plan.Outcomes) > 1 {
		return errors.New("--token-file goes with one cluster, since its token must not be sent to others")
	}
	return nil
}

func (c *connection) connected(_ context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	return connected(secret, c.front, c.router)
}

func (c *connection) planSecrets(ctx context.Context, o *connect.Outcome) (steps []connect.Step, err error) {
	for _, secret := range c.router.secrets(o.ManagedCluster) {
		changed, err := c.connected(ctx, &secret)
		if err == nil && secret.ResourceVersion == "" {
			err = c.refuseIfSelected(ctx, secret.Labels)
		}
		if err != nil {
			return nil, err
		}
		// This puts back what the hold took out, and what the owner's source presumably still has.
		restores := c.held.Clusters[o.Server].Routed
		switch owner := ownerOf(&secret); {
		case c.FieldsOnly:
			c.plan.addFields(changed, c.WholeCA)
		case !c.Whole && (apiequality.Semantic.DeepEqual(&secret, changed) || owner != "" && c.routesAlike(routeOf(&secret), routeOf(changed))):
		case owner != "" && !c.Whole && !c.Force && !restores:
			o.Left = fmt.Errorf("the %s belongs to %s, which would undo a change: add the printed fields to its source and run this again, or use --force", nameOf(&secret), owner)
			c.plan.addFields(changed, c.WholeCA)
		default:
			steps = append(steps, c.secretStep(o, &secret, changed, c.connected))
			if owner != "" && !c.Whole && !restores {
				c.plan.Warn("the %s belongs to %s, which may undo this: add the fields from -o fields to its source", nameOf(&secret), owner)
			}
		}
	}
	return steps, nil
}

// routesAlike reports whether a route is as good as the wanted one, however it is spelt.
func (c *connection) routesAlike(is, want argocd.Route) bool {
	ca := string(c.front.CA)
	return is.ServerName == want.ServerName && argocd.HoldsCA(is.CAData, ca) == argocd.HoldsCA(want.CAData, ca) &&
		(is.ProxyURL == want.ProxyURL || c.front.IsAt(is.ProxyURL) && c.front.IsAt(want.ProxyURL))
}

// planPods changes Argo CD's pods, for the clusters that need it.
func (c *connection) planPods(ctx context.Context) {
	var servers []string
	for _, o := range c.plan.Sound() {
		if o.Left == nil {
			servers = append(servers, o.Server)
		}
	}
	current, err := proxyOf(c.workloads)
	current.Direct = sortedSet(slices.Concat(current.Direct, c.NoProxy))
	wanted, routeErr := c.router.environment(current, c.front, servers)
	change := podChange{whole: c.Whole}
	var serves []*connect.Outcome
	for _, o := range c.plan.Sound() {
		mounts := o.IsLocal() && c.MountCA
		reroutes := o.Left == nil && (current.has(o.Server) || wanted.has(o.Server))
		if mounts {
			change.trust, change.controllerOnly = c.front.CA, wanted.has(o.Server)
		}
		if reroutes {
			change.proxy = &wanted
		}
		if mounts || reroutes {
			serves = append(serves, o)
		}
	}
	var steps []connect.Step
	var planned map[types.UID]marks
	if err = cmp.Or(err, routeErr); err == nil && len(serves) > 0 {
		steps, planned, err = c.podSteps(ctx, change)
	}
	if connect.FailAll(serves, err); err != nil || len(serves) == 0 {
		return
	}
	if c.FieldsOnly {
		c.plan.Warn("these fields are not enough: Argo CD's pods need a change too, which connect makes without -o, and prints with -o yaml. " +
			"For its own cluster, make that change first")
	}
	restarting := slices.ContainsFunc(c.workloads, func(w connect.Workload) bool { return marksOf(w.Spec.Template) != marks{} && !w.RolledOut() })
	if c.Wait && (len(steps) > 0 || restarting) {
		steps = append(steps, c.waitStep(planned, true))
	}
	c.plan.Add(serves, steps...)
}
