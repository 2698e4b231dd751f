package argocd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/util/retry"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

func localSecret(namespace string) corev1.Secret {
	return corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:      "breakwater-in-cluster",
			Namespace: namespace,
			Labels:    map[string]string{argocd.TypeLabel: "cluster"},
		},
		Data: map[string][]byte{"name": []byte(argocd.InClusterName), "server": []byte(argocd.InCluster)},
	}
}

func nameOf(secret *corev1.Secret) string {
	return fmt.Sprintf("Secret %s/%s", secret.Namespace, secret.Name)
}

// secretStep creates or updates a Secret. Checking a fleet takes long enough for a
// token to be rotated meanwhile, so change is applied to the Secret as it is by then.
func (a *ArgoCD) secretStep(o *connect.Outcome, from, to *corev1.Secret, change func(context.Context, *corev1.Secret) (*corev1.Secret, error)) connect.Step {
	s := connect.Step{Title: "Update " + nameOf(from), Details: routeChanges(routeOf(from), routeOf(to)), Serves: []*connect.Outcome{o}, Manifest: secretManifest(to)}
	secrets := a.Client.CoreV1().Secrets(a.Namespace)
	s.Apply = func(ctx context.Context) error {
		return retry.RetryOnConflict(retry.DefaultRetry, func() error {
			current, err := secrets.Get(ctx, from.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			if string(current.Data["server"]) != string(from.Data["server"]) {
				return errors.New("its server has changed")
			}
			if current, err = change(ctx, current); err == nil {
				_, err = secrets.Update(ctx, current, metav1.UpdateOptions{FieldManager: connect.FieldManager})
			}
			return err
		})
	}
	if from.ResourceVersion == "" {
		s.Title, s.Apply = "Create "+nameOf(from), func(ctx context.Context) error {
			_, err := secrets.Create(ctx, to, metav1.CreateOptions{FieldManager: connect.FieldManager})
			return err
		}
	}
	return s
}

func (a *ArgoCD) deleteSecretStep(o *connect.Outcome, secret *corev1.Secret) connect.Step {
	return connect.Step{Title: "Delete " + nameOf(secret), Serves: []*connect.Outcome{o}, Apply: func(ctx context.Context) error {
		return a.Client.CoreV1().Secrets(a.Namespace).Delete(ctx, secret.Name, *metav1.NewRVDeletionPrecondition(secret.ResourceVersion))
	}}
}

func routeChanges(before, after argocd.Route) (changes []string) {
	if before.ProxyURL != after.ProxyURL {
		changes = append(changes, fmt.Sprintf("proxyUrl: %q -> %q", before.ProxyURL, after.ProxyURL))
	}
	if before.ServerName != after.ServerName {
		changes = append(changes, fmt.Sprintf("serverName: %q -> %q", before.ServerName, after.ServerName))
	}
	if was, is := before.CAData, after.CAData; was != is {
		const marker = "BEGIN CERTIFICATE"
		changes = append(changes, fmt.Sprintf("certificates in caData: %d -> %d", strings.Count(was, marker), strings.Count(is, marker)))
	}
	return changes
}

// secretManifest leaves out what the API server and kubectl added.
func secretManifest(secret *corev1.Secret) []byte {
	manifest := corev1apply.Secret(secret.Name, secret.Namespace).WithLabels(secret.Labels).WithAnnotations(secret.Annotations)
	delete(manifest.Annotations, corev1.LastAppliedConfigAnnotation)
	for key, value := range secret.Data {
		if utf8.Valid(value) {
			manifest.WithStringData(map[string]string{key: string(value)})
		} else {
			manifest.WithData(map[string][]byte{key: value})
		}
	}
	return connect.JSON(manifest)
}
