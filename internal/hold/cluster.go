package hold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/lists"
)

// AnyName is a destination for a cluster whose name in Argo CD is not known.
const AnyName = "*"

// Record returns one cluster's part of the record. All replicas must give it the same
// id. destinations returns the servers and names by which Applications refer to it.
func (k *Keeper) Record(id string, destinations func() []string) lists.Record {
	return cluster{keeper: k, id: id, destinations: destinations}
}

type cluster struct {
	keeper       *Keeper
	id           string
	destinations func() []string
}

func (c cluster) Kinds(ctx context.Context) []lists.Withheld {
	if c.keeper.firstRead.Err() == nil {
		select {
		case <-c.keeper.firstRead.Done():
		case <-ctx.Done():
		}
	}
	return c.keeper.latest.Load().byCluster[c.id]
}

func (c cluster) Update(ctx context.Context, edit func([]lists.Withheld) []lists.Withheld) error {
	return c.keeper.update(ctx, func(entries []entry) []entry {
		own := edit(newState(entries).byCluster[c.id])
		entries = slices.DeleteFunc(entries, func(e entry) bool { return e.Cluster == c.id })
		for _, w := range own {
			entries = append(entries, entry{Withheld: w, Cluster: c.id, Destinations: c.destinations()})
		}
		return entries
	})
}

func (c cluster) CheckHold(ctx context.Context) error {
	if _, err := c.keeper.find(ctx); !errors.Is(err, errNoHold) {
		return err
	}
	canHold, err := c.serves(ctx, admissionv1.SchemeGroupVersion, "validatingadmissionpolicies")
	if err != nil {
		return err
	} else if !canHold {
		return fmt.Errorf("nothing could hold the deletion of its Applications: %w", ErrUnsupported)
	}
	hasApplications, err := c.serves(ctx, schema.GroupVersion{Group: "argoproj.io", Version: "v1alpha1"}, "applications")
	if err == nil && hasApplications {
		err = fmt.Errorf("nothing would hold the deletion of its Applications, since the ValidatingAdmissionPolicyBinding %s is missing or Breakwater may not read it; the chart installs both", c.keeper.name)
	}
	return err
}

func (c cluster) serves(ctx context.Context, gv schema.GroupVersion, resource string) (bool, error) {
	var list metav1.APIResourceList
	err := c.keeper.client.Discovery().RESTClient().Get().AbsPath("apis", gv.String()).Do(ctx).Into(&list)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource }), err
}

func (c cluster) CheckIdle(ctx context.Context, kind schema.GroupKind) error {
	if c.keeper.latest.Load().record.Name == "" {
		return nil // The Applications are elsewhere.
	}
	var busy error
	destinations := c.destinations()
	err := argocd.Each(ctx, argocd.Installation{Client: c.keeper.client}, "applications", func(app argocd.Application) {
		switch {
		case !mayBeAmong(destinations, app.Spec.Destination) || !mayOwn(&app, kind):
		case app.DeletionTimestamp != nil && slices.ContainsFunc(app.Finalizers, deletesObjects):
			busy = fmt.Errorf("the Application %s/%s is being deleted, and would leave its objects of this kind behind; to let it, remove its finalizer", app.Namespace, app.Name)
		case busy == nil && app.Status.OperationState != nil && app.Status.OperationState.Phase == "Running":
			busy = fmt.Errorf("the Application %s/%s is being synced, and that sync would miss its objects of this kind", app.Namespace, app.Name)
		}
	})
	return errors.Join(err, busy)
}

func deletesObjects(finalizer string) bool {
	return strings.HasPrefix(finalizer, "resources-finalizer.argocd.argoproj.io")
}

func mayBeAmong(destinations []string, to argocd.Destination) bool {
	if to.Server != "" {
		return slices.Contains(destinations, strings.TrimRight(to.Server, "/"))
	}
	return slices.Contains(destinations, to.Name) || slices.Contains(destinations, AnyName)
}

// mayOwn reasons as the policy does. A comparison that fails with the cluster empties status.resources.
func mayOwn(app *argocd.Application, kind schema.GroupKind) bool {
	isOfKind := func(r argocd.Resource) bool { return r.Group == kind.Group && r.Kind == kind.Kind }
	status := app.Status
	return slices.ContainsFunc(status.Resources, isOfKind) || status.OperationState != nil &&
		(slices.ContainsFunc(status.OperationState.SyncResult.Resources, isOfKind) || len(status.Resources) == 0 && status.Sync.Status == "Unknown")
}
