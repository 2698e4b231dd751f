package connect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/pager"
)

func (a *ArgoCD) argoResource(resource string) dynamic.NamespaceableResourceInterface {
	return a.dynamic.Resource(schema.GroupVersionResource{Group: "argoproj.io", Version: "v1alpha1", Resource: resource})
}

// eachArgoObject visits one of Argo CD's kinds in all namespaces, or else in its own. The kind need not be installed.
func (a *ArgoCD) eachArgoObject(ctx context.Context, resource string, visit func(*unstructured.Unstructured) error) (err error) {
	for _, namespace := range []string{metav1.NamespaceAll, a.namespace} {
		pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return a.argoResource(resource).Namespace(namespace).List(ctx, options)
		})
		err = pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
			item, ok := object.(*unstructured.Unstructured)
			if !ok {
				return errors.New("the list holds something that is not an object")
			}
			return visit(item)
		})
		if !apierrors.IsForbidden(err) {
			break
		}
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

type application struct {
	types.NamespacedName
	// server is that of the cluster to which it deploys.
	server string
}

// applicationsOf returns this Argo CD's Applications that deploy to any of the clusters.
func (a *ArgoCD) applicationsOf(ctx context.Context, clusters ...Cluster) ([]application, error) {
	var found []application
	err := a.eachArgoObject(ctx, "applications", func(object *unstructured.Unstructured) error {
		text := func(path ...string) string {
			value, _, _ := unstructured.NestedString(object.Object, path...)
			return value
		}
		server, name := strings.TrimRight(text("spec", "destination", "server"), "/"), text("spec", "destination", "name")
		at := slices.IndexFunc(clusters, func(c Cluster) bool { return c.Server == server || name != "" && c.isCalled(name) })
		if at >= 0 && (object.GetNamespace() == a.namespace || text("status", "controllerNamespace") == a.namespace) {
			found = append(found, application{types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}, clusters[at].Server})
		}
		return nil
	})
	return found, err
}

// deploysTo reports whether an Application may deploy to the cluster.
func (a *ArgoCD) deploysTo(ctx context.Context, cluster Cluster) bool {
	applications, err := a.applicationsOf(ctx, cluster)
	return err != nil || len(applications) > 0
}

// planRefresh spares the Applications of the changed clusters a wait of some minutes for Argo CD's next look.
// The step serves no cluster, since none is the worse if it fails.
func (a *ArgoCD) planRefresh(plan *Plan) {
	if plan.Empty() {
		return
	}
	plan.steps = append(plan.steps, step{title: "Refresh the Applications", follows: true, apply: func(ctx context.Context) error {
		var changed []Cluster
		for _, o := range plan.outcomes {
			if o.changed && o.failed == nil {
				changed = append(changed, o.Cluster)
			}
		}
		if len(changed) == 0 {
			return nil
		}
		applications, err := a.applicationsOf(ctx, changed...)
		var patches errgroup.Group
		patches.SetLimit(atOnce)
		for _, application := range applications {
			patches.Go(func() error {
				_, err := a.argoResource("applications").Namespace(application.Namespace).Patch(ctx, application.Name, types.MergePatchType,
					[]byte(`{"metadata":{"annotations":{"argocd.argoproj.io/refresh":"normal"}}}`), metav1.PatchOptions{FieldManager: fieldManager})
				return err
			})
		}
		if err := errors.Join(err, patches.Wait()); err != nil {
			return fmt.Errorf("some will show the change only at Argo CD's next refresh: %w", err)
		}
		return nil
	}})
}
