package argocd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
	"breakwater.dev/breakwater/internal/diagnose"
)

// admissionLag is far more than an API server takes to follow a changed policy.
const admissionLag = 20 * time.Second

// writeRouteHold replaces one hold by another, or by none, and waits for the API server to follow.
func (a *ArgoCD) writeRouteHold(ctx context.Context, from, to routeHold) error {
	name, client, lifts := a.routeHoldName(), a.Client.Discovery().RESTClient(), len(to.Clusters) == 0
	objects, probed := to.objects(name, a.Namespace), to
	if lifts {
		slices.Reverse(objects)
		probed = from
	}
	for _, object := range objects {
		request := client.Delete()
		if !lifts {
			request = client.Patch(types.ApplyPatchType).Param("fieldManager", connect.FieldManager).Param("force", "true").Body(object.manifest)
		}
		if err := request.AbsPath(admissionPath, object.resource, name).Do(ctx).Error(); err != nil && (!lifts || !apierrors.IsNotFound(err)) {
			return err
		}
	}
	probe := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: probed.probeName()}, StringData: map[string]string{}}
	for _, host := range probed.Proxies {
		probe.StringData["config"] += "http://" + host + ": http://" + host + "/ "
	}
	// Another policy may hide the answer. Then the steps that follow show whether this one has worked.
	_ = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, admissionLag, true, func(ctx context.Context) (bool, error) {
		_, err := a.Client.CoreV1().Secrets(a.Namespace).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		refused := err != nil && strings.Contains(err.Error(), name)
		return refused != lifts, nil
	})
	return nil
}

// holdSteps adds to the hold each selected cluster that is routed, or has an owner that could route it.
func (d *disconnection) holdSteps(ctx context.Context, named argocd.Breakwater) []connect.Step {
	wanted := d.held.clone()
	wanted.Proxies = append(wanted.Proxies, named.ProxyURL.Host)
	var serves []*connect.Outcome
	var controllerOwner string
	if d.routes.router == (byEnvironment{}) {
		controllerOwner = d.controllerOwner()
	}
	paused := map[string][]string{}
	for _, o := range d.plan.Sound() {
		proxy := d.routes.of(ctx, o.ManagedCluster).proxy
		owned := controllerOwner != "" || slices.ContainsFunc(o.Secrets, func(secret corev1.Secret) bool { return ownerOf(&secret) != "" })
		// A password in an address must not reach the policy, and such a cluster cannot be routed.
		if proxy == nil && !owned || strings.Contains(o.Server, "@") {
			continue
		}
		cluster := wanted.Clusters[o.Server]
		if proxy != nil {
			wanted.Proxies, cluster.Routed = append(wanted.Proxies, proxy.Host), true
		}
		for _, secret := range o.Secrets {
			if !slices.Contains(d.deleted, secret.Name) {
				owner := cmp.Or(ownerOf(&secret), "other tools")
				cluster.Secrets, paused[owner] = sortedSet(append(cluster.Secrets, secret.Name)), append(paused[owner], secret.Name)
			}
		}
		wanted.Clusters[o.Server], serves = cluster, append(serves, o)
	}
	if wanted.Proxies = sortedSet(wanted.Proxies); len(serves) == 0 || wanted.probeName() == d.held.probeName() {
		return nil
	}
	s := connect.Step{Title: fmt.Sprintf("Hold %s direct, with %s/%s", diagnose.Counted(len(serves), "cluster"), wanted.keptIn, d.routeHoldName()), Serves: serves}
	for _, owner := range slices.Sorted(maps.Keys(paused)) {
		s.Details = append(s.Details, fmt.Sprintf("paused for %s: routing or deleting the Secrets %s", owner, strings.Join(paused[owner], ", ")))
	}
	if controllerOwner != "" {
		s.Details = append(s.Details, fmt.Sprintf("paused for %s: giving the controller a proxy for these clusters", controllerOwner))
	}
	s.Details = append(s.Details, "while an owner's source has the route, its syncs fail, and bring no new credentials")
	for _, object := range wanted.objects(d.routeHoldName(), d.Namespace) {
		s.Manifest = slices.Concat(s.Manifest, []byte(connect.Separator), object.manifest)
	}
	s.Apply = func(ctx context.Context) error {
		// The way back goes on without it.
		if err := d.writeRouteHold(ctx, d.held, wanted); err != nil {
			leaveAll(serves, fmt.Errorf("it is not held, so its route may come back: %w", err))
		}
		return nil
	}
	return []connect.Step{s}
}

// planLift takes the plan's clusters out of the hold, before all other steps. After the other steps, Argo CD
// repeats the syncs that the hold has refused.
func (p *planner) planLift() {
	serves := slices.DeleteFunc(p.plan.Sound(), func(o *connect.Outcome) bool { return !p.held.has(o.Server) })
	wanted := p.held.clone()
	maps.DeleteFunc(wanted.Clusters, func(server string, _ heldCluster) bool {
		return p.isLeftOver(server) || slices.ContainsFunc(serves, func(o *connect.Outcome) bool { return o.Server == server })
	})
	lifted := len(p.held.Clusters) - len(wanted.Clusters)
	if lifted == 0 {
		return
	}
	p.plan.Steps = slices.Insert(p.plan.Steps, 0, connect.Step{
		Title: "Lift the hold of disconnect on " + diagnose.Counted(lifted, "cluster"), Serves: serves, Follows: true,
		Apply: func(ctx context.Context) error { return p.writeRouteHold(ctx, p.held, wanted) },
	})
	p.plan.Add(nil, connect.Step{Title: "Repeat the automated syncs that the hold has refused", Follows: true, Apply: p.repeatRefusedSyncs})
}

// repeatRefusedSyncs is needed because Argo CD never tries a commit again once its sync has failed.
func (a *ArgoCD) repeatRefusedSyncs(ctx context.Context) error {
	applications, err := a.argo().Applications(ctx)
	for _, application := range applications {
		state := application.Status.OperationState
		if state == nil || state.Phase != "Failed" && state.Phase != "Error" || !bytes.Contains(connect.JSON(state), []byte(a.routeHoldName())) {
			continue
		}
		var operation struct{ InitiatedBy struct{ Automated bool } }
		if json.Unmarshal(state.Operation, &operation) == nil && operation.InitiatedBy.Automated {
			err = errors.Join(err, a.patchApplication(ctx, application, fmt.Appendf(nil, `{"operation":%s}`, state.Operation)))
		}
	}
	return err
}
