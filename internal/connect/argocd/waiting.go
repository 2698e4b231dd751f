package argocd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
	"breakwater.dev/breakwater/internal/hold"
)

// While a kind is withheld, a policy beside Argo CD makes the Applications with that kind wait: see package hold.
// The chart has that policy. connect adds it where Breakwater runs elsewhere, and disconnect lets the Applications go.

const waitingPolicy = "the policy that makes an Application wait while one of its kinds is withheld"

// planInstallWaiting creates the policy before all other steps, unless the cluster has it or cannot have it.
func (c *connection) planInstallWaiting(ctx context.Context) {
	records, err := hold.Find(ctx, c.Client)
	if err != nil {
		// A Breakwater in this cluster sees that for itself.
		if c.front.Single || c.front.Service == nil {
			c.plan.Warn("cannot make sure of %s: %v. If Breakwater serves another cluster than Argo CD's own, run it with --withhold-unlistable=false", waitingPolicy, err)
		}
		return
	}
	if slices.ContainsFunc(records, func(record types.NamespacedName) bool {
		return c.exists(ctx, record) && (!c.Whole || record != c.ownWaitingRecord())
	}) {
		return
	}
	// The binding of an earlier connect says where the ConfigMap belongs.
	namespace := c.Namespace
	if at := slices.IndexFunc(records, func(record types.NamespacedName) bool { return record.Name == hold.ConnectName }); at >= 0 {
		namespace = records[at].Namespace
	}
	c.plan.Steps = slices.Insert(c.plan.Steps, 0, connect.Step{
		Title: "Create " + hold.ConnectName, Details: []string{waitingPolicy}, Serves: c.plan.Sound(), Manifest: []byte(hold.Manifests(namespace)),
		Apply: func(ctx context.Context) error {
			return hold.Install(ctx, c.Client, namespace, metav1.CreateOptions{FieldManager: connect.FieldManager})
		},
	})
}

func (a *ArgoCD) exists(ctx context.Context, configMap types.NamespacedName) bool {
	_, err := a.Client.CoreV1().ConfigMaps(configMap.Namespace).Get(ctx, configMap.Name, metav1.GetOptions{})
	return !apierrors.IsNotFound(err)
}

func (a *ArgoCD) ownWaitingRecord() types.NamespacedName {
	return types.NamespacedName{Namespace: a.Namespace, Name: hold.ConnectName}
}

// planRelease lets go of the Applications of the clusters that are direct by the time that it runs.
// It is no part of the way back, so its failure stops no other step.
func (d *disconnection) planRelease(ctx context.Context, chosen []*connect.Outcome) {
	records, err := hold.Find(ctx, d.Client)
	if err != nil && !errors.Is(err, hold.ErrUnsupported) {
		d.plan.Warn("Applications that wait for a withheld kind may go on waiting: %v", err)
	}
	direct := func() (destinations []string) {
		for _, o := range chosen {
			if o.Failed == nil {
				destinations = append(destinations, o.Server)
			}
		}
		return destinations
	}
	if len(records) > 0 && len(direct()) > 0 && hold.Holds(ctx, d.Client, records, direct()...) {
		d.plan.Add(nil, connect.Step{Title: "Let go of the Applications that wait for a withheld kind", Follows: true, Apply: func(ctx context.Context) error {
			if destinations := direct(); len(destinations) > 0 {
				if err := hold.Release(ctx, d.Client, destinations...); err != nil {
					leaveAll(chosen, fmt.Errorf("its Applications may still wait for a withheld kind: %w", err))
				}
			}
			return nil
		}})
	}
}

// planRemoveWaiting turns off the policy that connect made, if no cluster stays connected. Without its ConfigMap it
// allows everything. The policy itself stays: once the last one with a ConfigMap for a parameter is gone, kube-apiserver
// stops following ConfigMaps for policies until it restarts, and that of the next connect would hold nothing.
func (d *disconnection) planRemoveWaiting(ctx context.Context) {
	records, _ := hold.Find(ctx, d.Client) // planRelease has warned.
	staysConnected := slices.ContainsFunc(d.all, func(cluster argocd.ManagedCluster) bool {
		chosen := slices.ContainsFunc(d.plan.Sound(), func(o *connect.Outcome) bool { return o.Server == cluster.Server && o.Left == nil })
		return !chosen && d.routes.of(ctx, cluster).proxy != nil
	})
	if staysConnected || !slices.Contains(records, d.ownWaitingRecord()) || !d.exists(ctx, d.ownWaitingRecord()) {
		return
	}
	d.plan.Add(nil, connect.Step{Title: "Delete ConfigMap " + d.ownWaitingRecord().String(), Details: []string{"this turns off " + waitingPolicy}, Apply: func(ctx context.Context) error {
		if d.plan.Err() != nil {
			return errors.New("it stays, since a cluster may still be connected")
		}
		return d.Client.CoreV1().ConfigMaps(d.Namespace).Delete(ctx, hold.ConnectName, metav1.DeleteOptions{})
	}})
}

func leaveAll(outcomes []*connect.Outcome, err error) {
	for _, o := range outcomes {
		o.Left = err
	}
}
