package connect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
)

// Options shape the plan for a connection.
type Options struct {
	// Whole plans what is already in place too, for a tool that holds the whole state.
	Whole bool
	// MountCA gives Argo CD's pods a CA bundle that includes the front's, for the cluster in which they run.
	MountCA bool
	// Wait lets those pods restart before they are sent to the front.
	Wait bool
}

// PlanConnect returns the changes that send Argo CD to cluster through front.
func (a *ArgoCD) PlanConnect(ctx context.Context, cluster Cluster, front Front, options Options) (Plan, error) {
	var plan Plan
	secrets := cluster.secrets
	if len(secrets) == 0 {
		secrets = []corev1.Secret{a.localSecret()}
		if err := a.refuseIfSelected(ctx, secrets[0].Labels); err != nil {
			return Plan{}, err
		}
	}
	for _, secret := range secrets {
		changed, err := connected(secret, front)
		if err != nil {
			return Plan{}, err
		}
		if !options.Whole && apiequality.Semantic.DeepEqual(&secret, changed) {
			continue
		}
		if err := a.planSecret(&plan, secret, changed); err != nil {
			return Plan{}, err
		}
	}
	if cluster.isLocal() && options.MountCA {
		trust, err := a.planMount(ctx, front.CA, options)
		if err != nil {
			return Plan{}, err
		}
		plan.steps = append(trust, plan.steps...)
	}
	return plan, nil
}

func (a *ArgoCD) localSecret() corev1.Secret {
	return corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:      "breakwater-in-cluster",
			Namespace: a.namespace,
			Labels:    map[string]string{secretTypeLabel: "cluster"},
		},
		Data: map[string][]byte{"name": []byte(inClusterName), "server": []byte(InCluster)},
	}
}

// planSecret adds the step that turns from into to, or deletes from if to is nil.
func (a *ArgoCD) planSecret(plan *Plan, from corev1.Secret, to *corev1.Secret) error {
	secrets := a.client.CoreV1().Secrets(a.namespace)
	object := fmt.Sprintf("Secret %s/%s", a.namespace, from.Name)
	if to == nil {
		plan.steps = append(plan.steps, step{title: "Delete " + object, apply: func(ctx context.Context) error {
			return secrets.Delete(ctx, from.Name, *metav1.NewRVDeletionPrecondition(from.ResourceVersion))
		}})
		return nil
	}
	details, err := routeChanges(from, *to)
	if err != nil {
		return err
	}
	manifest, err := secretManifest(to)
	if err != nil {
		return err
	}
	change := step{title: "Update " + object, details: details, manifest: manifest, apply: func(ctx context.Context) error {
		_, err := secrets.Update(ctx, to, metav1.UpdateOptions{FieldManager: fieldManager})
		return err
	}}
	if from.ResourceVersion == "" {
		change.title, change.apply = "Create "+object, func(ctx context.Context) error {
			_, err := secrets.Create(ctx, to, metav1.CreateOptions{FieldManager: fieldManager})
			return err
		}
	}
	plan.steps = append(plan.steps, change)
	if isManaged(from) {
		plan.Warnings = append(plan.Warnings, object+" is managed by another tool, which may put it back: make the change there too (see -o yaml)")
	}
	return nil
}

func isManaged(secret corev1.Secret) bool {
	return len(secret.OwnerReferences) > 0 || secret.Annotations["argocd.argoproj.io/tracking-id"] != "" ||
		slices.ContainsFunc([]string{"app.kubernetes.io/managed-by", "app.kubernetes.io/instance", "kustomize.toolkit.fluxcd.io/name"},
			func(label string) bool { return secret.Labels[label] != "" })
}

func routeChanges(from, to corev1.Secret) ([]string, error) {
	before, errBefore := configOf(from)
	after, errAfter := configOf(to)
	var changes []string
	if before.ProxyURL != after.ProxyURL {
		changes = append(changes, fmt.Sprintf("proxyUrl: %q -> %q", before.ProxyURL, after.ProxyURL))
	}
	if before.TLS.ServerName != after.TLS.ServerName {
		changes = append(changes, fmt.Sprintf("serverName: %q -> %q", before.TLS.ServerName, after.TLS.ServerName))
	}
	if was, is := before.route().caData, after.route().caData; was != is {
		const marker = "BEGIN CERTIFICATE"
		changes = append(changes, fmt.Sprintf("certificates in caData: %d -> %d", strings.Count(was, marker), strings.Count(is, marker)))
	}
	return changes, errors.Join(errBefore, errAfter)
}

// secretManifest leaves out what the API server and kubectl added.
func secretManifest(secret *corev1.Secret) ([]byte, error) {
	manifest := corev1apply.Secret(secret.Name, secret.Namespace).WithLabels(secret.Labels).WithAnnotations(secret.Annotations)
	delete(manifest.Annotations, corev1.LastAppliedConfigAnnotation)
	for key, value := range secret.Data {
		if utf8.Valid(value) {
			manifest.WithStringData(map[string]string{key: string(value)})
		} else {
			manifest.WithData(map[string][]byte{key: value})
		}
	}
	return json.Marshal(manifest)
}
