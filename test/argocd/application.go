package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/argoproj/gitops-engine/pkg/diff"
	"github.com/argoproj/gitops-engine/pkg/sync"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
)

const refreshAnnotation = "argocd.argoproj.io/refresh"

type application struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Source      struct{ RepoURL, Path, TargetRevision string }
		Destination struct{ Server, Namespace string }
	}
	Operation *struct{}
}

type comparison struct {
	Sync struct {
		Status string `json:"status"`
	} `json:"sync"`
	Conditions []condition      `json:"conditions"`
	Resources  []resourceStatus `json:"resources"`

	targets []*unstructured.Unstructured
}

type condition struct {
	Type    string `json:"type"`
	Message string `json:"message"`
}

type resourceStatus struct {
	Group     string `json:"group,omitempty"`
	Version   string `json:"version"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Status    string `json:"status"`
}

func statusOf(object *unstructured.Unstructured, status string) resourceStatus {
	kind := object.GroupVersionKind()
	return resourceStatus{kind.Group, kind.Version, kind.Kind, object.GetNamespace(), object.GetName(), status}
}

// reconcile makes the same writes to an Application as Argo CD does, so that an admission policy can refuse them.
func (c *controller) reconcile(ctx context.Context, item *unstructured.Unstructured) error {
	var app application
	encoded, err := item.MarshalJSON()
	if err := errors.Join(err, json.Unmarshal(encoded, &app)); err != nil {
		return err
	}
	cluster, err := c.cluster(ctx, app.Spec.Destination.Server)
	if err != nil {
		return err
	}
	if app.DeletionTimestamp != nil {
		return c.finalize(ctx, app, cluster)
	}
	if _, compared := c.compared.Swap(app.Name, true); compared && app.Annotations[refreshAnnotation] == "" {
		return nil
	}

	var result comparison
	if err := result.compare(app, cluster); err != nil {
		result.Sync.Status, result.Conditions, result.Resources = "Unknown", []condition{{"ComparisonError", err.Error()}}, nil
		for _, target := range result.targets {
			result.Resources = append(result.Resources, statusOf(target, "Unknown"))
		}
	}
	syncing := result.Sync.Status == "OutOfSync" || result.Sync.Status == "Synced" && app.Operation != nil
	if syncing {
		if err := c.patch(ctx, app, `{"operation": {"sync": {"prune": true}, "initiatedBy": {"automated": true}}}`); err != nil {
			syncing, result.Conditions = false, []condition{{"SyncError", err.Error()}}
		}
	}
	status, err := json.Marshal(result)
	if err != nil {
		return err
	}
	// A refresh that was asked for since the list must not be lost.
	answered := "{}"
	if app.Annotations[refreshAnnotation] != "" {
		answered = fmt.Sprintf(`{%q: null}`, refreshAnnotation)
	}
	err = c.patch(ctx, app, fmt.Sprintf(`{"metadata": {"annotations": %s}, "status": %s}`, answered, status))
	if syncing {
		return errors.Join(err, c.sync(ctx, app, cluster, result.targets))
	}
	return err
}

func (c *controller) patch(ctx context.Context, app application, patch string) error {
	_, err := c.applications.Patch(ctx, app.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

func (result *comparison) compare(app application, cluster destination) error {
	if err := cluster.EnsureSynced(); err != nil {
		return err
	}
	source, namespace := app.Spec.Source, app.Spec.Destination.Namespace
	manifests, err := exec.Command("git", "-C", strings.TrimPrefix(source.RepoURL, "file://"), "show", source.TargetRevision+":"+source.Path+"/manifests.yaml").Output()
	if err != nil {
		return fmt.Errorf("reading Git: %w", err)
	}
	if result.targets, err = readTargets(cluster, manifests, namespace); err != nil {
		return err
	}
	for _, target := range result.targets {
		target.SetLabels(map[string]string{trackingLabel: app.Name})
	}
	live, err := cluster.GetManagedLiveObjs(result.targets, ownedBy(app.Name))
	if err != nil {
		return err
	}
	pairs := sync.Reconcile(result.targets, live, namespace, cluster)
	diffs, err := diff.DiffArray(pairs.Target, pairs.Live)
	if err != nil {
		return err
	}
	result.Sync.Status = "Synced"
	for i, target := range pairs.Target {
		status := "Synced"
		if target == nil || pairs.Live[i] == nil || diffs.Diffs[i].Modified {
			status, result.Sync.Status = "OutOfSync", "OutOfSync"
		}
		object := cmp.Or(target, pairs.Live[i])
		// Argo CD asks for the scope in order to check the object against its project.
		if _, err := cluster.IsNamespaced(object.GroupVersionKind().GroupKind()); err != nil {
			status = "Unknown"
		}
		result.Resources = append(result.Resources, statusOf(object, status))
	}
	return nil
}

func (c *controller) sync(ctx context.Context, app application, cluster destination, targets []*unstructured.Unstructured) error {
	o := c.options
	o.namespace, o.application = app.Spec.Destination.Namespace, app.Name
	op := syncTargets(cluster, cluster.config, targets, o)
	var synced []resourceStatus
	for _, r := range op.results {
		synced = append(synced, resourceStatus{r.ResourceKey.Group, r.Version, r.ResourceKey.Kind, r.ResourceKey.Namespace, r.ResourceKey.Name, string(r.Status)})
	}
	resources, err := json.Marshal(synced)
	if err != nil {
		return err
	}
	return c.patch(ctx, app, fmt.Sprintf(`{"operation": null, "status": {"operationState": {"phase": %q, "syncResult": {"resources": %s}}}}`, op.Phase, resources))
}

// finalize deletes the objects that the cache holds, and lets the Application go once it holds none.
func (c *controller) finalize(ctx context.Context, app application, cluster destination) error {
	if err := cluster.EnsureSynced(); err != nil {
		return err
	}
	live, err := cluster.GetManagedLiveObjs(nil, ownedBy(app.Name))
	if err != nil {
		return err
	}
	if len(live) == 0 {
		return c.patch(ctx, app, `{"metadata": {"finalizers": null}}`)
	}
	client, err := dynamic.NewForConfig(cluster.config)
	if err != nil {
		return err
	}
	for _, object := range live {
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		if err := client.Resource(resource).Namespace(object.GetNamespace()).Delete(ctx, object.GetName(), metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
