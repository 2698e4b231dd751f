package connect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/util/retry"

	"breakwater.dev/breakwater/internal/argocd"
)

func (a *ArgoCD) localSecret() corev1.Secret {
	return corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:      "breakwater-in-cluster",
			Namespace: a.namespace,
			Labels:    map[string]string{argocd.TypeLabel: "cluster"},
		},
		Data: map[string][]byte{"name": []byte(argocd.InClusterName), "server": []byte(argocd.InCluster)},
	}
}

func nameOf(secret corev1.Secret) string {
	return fmt.Sprintf("Secret %s/%s", secret.Namespace, secret.Name)
}

// secretStep creates or updates a Secret. Checking a fleet takes long enough for a
// token to be rotated meanwhile, so change is applied to the Secret as it is by then.
func (a *ArgoCD) secretStep(o *outcome, from corev1.Secret, change func(corev1.Secret) (*corev1.Secret, error)) (step, error) {
	to, err := change(from)
	if err != nil {
		return step{}, err
	}
	details, err := routeChanges(from, *to)
	if err != nil {
		return step{}, err
	}
	s := step{title: "Update " + nameOf(from), details: details, serves: []*outcome{o}}
	secrets := a.client.CoreV1().Secrets(a.namespace)
	s.apply = func(ctx context.Context) error {
		return retry.RetryOnConflict(retry.DefaultRetry, func() error {
			current, err := secrets.Get(ctx, from.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			if string(current.Data["server"]) != string(from.Data["server"]) {
				return errors.New("its server has changed")
			}
			if current, err = change(*current); err == nil {
				_, err = secrets.Update(ctx, current, metav1.UpdateOptions{FieldManager: fieldManager})
			}
			return err
		})
	}
	if from.ResourceVersion == "" {
		s.title, s.apply = "Create "+nameOf(from), func(ctx context.Context) error {
			_, err := secrets.Create(ctx, to, metav1.CreateOptions{FieldManager: fieldManager})
			return err
		}
	}
	s.manifest, err = secretManifest(to)
	return s, err
}

func (a *ArgoCD) deleteSecretStep(o *outcome, secret corev1.Secret) step {
	return step{title: "Delete " + nameOf(secret), serves: []*outcome{o}, apply: func(ctx context.Context) error {
		return a.client.CoreV1().Secrets(a.namespace).Delete(ctx, secret.Name, *metav1.NewRVDeletionPrecondition(secret.ResourceVersion))
	}}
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
	if was, is := before.Route().CAData, after.Route().CAData; was != is {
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
