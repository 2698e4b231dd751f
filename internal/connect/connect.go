package connect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
)

// Options shape the plan for a connection.
type Options struct {
	// Version is Argo CD's. If empty, it is read from the controller's workload.
	Version string
	// NoProxy is more that an Argo CD before 2.14 must go on reaching directly.
	NoProxy []string

	// SkipCheck plans for every cluster, and not only for those that the front answers for.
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
	// MountCA gives Argo CD's pods a CA bundle that includes the front's, for the cluster in which they run.
	MountCA bool
	// Wait lets those pods restart before they are sent to the front.
	Wait bool
}

// connection is the making of one plan.
type connection struct {
	*ArgoCD
	Options
	front     Front
	all       []Cluster
	workloads []workload
	// byEnvironment says that this Argo CD has no proxyUrl.
	byEnvironment bool
	plan          *Plan
}

// PlanConnect checks the selected clusters through front, and returns the changes that send Argo CD there for those that pass.
func (a *ArgoCD) PlanConnect(ctx context.Context, selection Selection, front Front, options Options) (*Plan, error) {
	c := &connection{ArgoCD: a, Options: options, front: front}
	if err := c.prepare(ctx, selection); err != nil {
		return nil, err
	}
	for _, o := range c.plan.outcomes {
		o.failed = c.validate(o.Cluster)
	}
	if !c.SkipCheck {
		if err := c.checkAll(ctx); err != nil {
			return nil, err
		}
	}

	// Argo CD's pods must trust the front before the Secret of their own cluster sends them to it.
	var afterRestart []step
	for _, o := range c.plan.outcomes {
		if o.failed != nil {
			continue
		}
		var steps []step
		if steps, o.failed = c.planSecrets(ctx, o); o.isLocal() && !c.byEnvironment {
			afterRestart = steps
		} else {
			c.plan.steps = append(c.plan.steps, steps...)
		}
	}
	c.planPods(ctx)
	c.plan.steps = append(c.plan.steps, afterRestart...)
	if !c.byEnvironment && !c.plan.Empty() && strings.Contains(front.ProxyURL.Host, ".svc") {
		c.plan.warn("argocd --core runs on your machine, where it cannot reach %s. For a connected cluster, go through Argo CD's server instead: "+
			"argocd login --port-forward --port-forward-namespace=%s", front.ProxyURL.Host, a.namespace)
	}
	a.planRefresh(c.plan)
	return c.plan, nil
}

func (c *connection) prepare(ctx context.Context, selection Selection) (err error) {
	if c.all, err = c.clusters(ctx); err != nil {
		return err
	}
	chosen, err := c.choose(c.all, selection)
	if err != nil {
		return err
	}
	// With the version given, a remote cluster's proxyUrl takes no right but to its Secret.
	var unread error
	if c.workloads, unread = c.ArgoCD.workloads(ctx); unread != nil && c.Version == "" {
		return fmt.Errorf("%w; or give --argocd-version", unread)
	}
	readsProxyURL, err := c.readsProxyURL(c.workloads, c.Version)
	if err != nil {
		return err
	}
	if c.byEnvironment = !readsProxyURL; unread != nil && (c.byEnvironment || slices.ContainsFunc(chosen, Cluster.isLocal)) {
		return unread
	}

	// Connecting Argo CD's own cluster restarts Argo CD, which is too much for a cluster that it does not use.
	at := slices.IndexFunc(chosen, func(cluster Cluster) bool { return len(cluster.secrets) == 0 })
	skipsOwn := selection.isAll() && at >= 0 && len(chosen) > 1 && !c.deploysTo(ctx, chosen[at])
	if skipsOwn {
		chosen = slices.Delete(chosen, at, at+1)
	}
	if c.Token != "" && len(chosen) > 1 {
		return errors.New("--token-file goes with one cluster, since its token must not be sent to others")
	}
	if c.plan = newPlan("connected", chosen); skipsOwn {
		c.plan.warn("Argo CD's own cluster is left out, since it has no Secret and no Application; --cluster=in-cluster connects it")
	}
	return nil
}

func (c *connection) planSecrets(ctx context.Context, o *outcome) ([]step, error) {
	secrets := o.secrets
	if len(secrets) == 0 && !c.byEnvironment {
		secrets = []corev1.Secret{c.localSecret()}
		if err := c.refuseIfSelected(ctx, secrets[0].Labels); err != nil {
			return nil, err
		}
	}
	change := func(secret corev1.Secret) (*corev1.Secret, error) { return connected(secret, c.front, c.byEnvironment) }
	var steps []step
	for _, secret := range secrets {
		changed, err := change(secret)
		if err != nil {
			return nil, err
		}
		switch owner := ownerOf(secret.ObjectMeta); {
		case c.FieldsOnly:
			err = c.plan.addFields(changed)
		case !c.Whole && (apiequality.Semantic.DeepEqual(&secret, changed) || owner != "" && c.routesAlike(secret, *changed)):
		case owner != "" && !c.Whole && !c.Force:
			o.left = fmt.Errorf("the %s belongs to %s, which would undo a change: add the printed fields to its source and run this again, or use --force", nameOf(secret), owner)
			err = c.plan.addFields(changed)
		default:
			var s step
			s, err = c.secretStep(o, secret, change)
			steps = append(steps, s)
			if owner != "" && !c.Whole {
				c.plan.warn("the %s belongs to %s, which may undo this: add the fields from -o fields to its source", nameOf(secret), owner)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return steps, nil
}

// routesAlike reports whether a Secret lacks nothing but the record.
func (c *connection) routesAlike(secret, connected corev1.Secret) bool {
	config, err := configOf(secret)
	wanted, wantedErr := configOf(connected)
	is, want := config.Route(), wanted.Route()
	return err == nil && wantedErr == nil && is.ServerName == want.ServerName &&
		(is.ProxyURL == want.ProxyURL || c.front.isAt(is.ProxyURL) && c.front.isAt(want.ProxyURL)) &&
		holds(is.CAData, string(c.front.CA)) == holds(want.CAData, string(c.front.CA))
}

// planPods changes Argo CD's pods, for the clusters that need it.
func (c *connection) planPods(ctx context.Context) {
	current, err := c.proxyOf(c.workloads)
	var serves []*outcome
	var change podChange
	wanted := current.with(c.NoProxy)
	for _, o := range c.plan.outcomes {
		if o.failed != nil {
			continue
		}
		mounts := o.isLocal() && c.MountCA
		// The pods of an Argo CD that has been upgraded stop using the environment once the Secret has taken over.
		reroutes := o.left == nil && (c.byEnvironment || slices.Contains(current.Servers, o.Server))
		if mounts {
			change.trust, change.controllerOnly = c.front.CA, c.byEnvironment
		}
		if reroutes {
			wanted.set(o.Server, c.byEnvironment)
			change.proxy = &wanted
		}
		if mounts || reroutes {
			serves = append(serves, o)
		}
	}
	if len(serves) == 0 {
		return
	}
	if err == nil && c.byEnvironment {
		err = wanted.moveTo(c.front, serves)
	}
	var steps []step
	if err == nil {
		change.whole = c.Whole
		steps, err = c.podSteps(ctx, c.plan, c.workloads, c.all, change)
	}
	if err != nil {
		failAll(serves, err)
		return
	}
	if c.FieldsOnly {
		c.plan.warn("these fields are not enough: Argo CD's pods need a change too, which connect makes without -o, and prints with -o yaml. " +
			"For its own cluster, make that change first")
	}
	if restarting := slices.ContainsFunc(c.workloads, func(w workload) bool { return marksOf(w.template) != marks{} && !w.rolledOut() }); c.Wait && (len(steps) > 0 || restarting) {
		steps = append(steps, c.waitStep(c.workloads, true))
	}
	for _, s := range steps {
		s.serves = serves
		c.plan.steps = append(c.plan.steps, s)
	}
}
