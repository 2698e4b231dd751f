package argocd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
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

const shardKey = "shard"

// parsed suits a Secret whose config is known to be good, or where a bad one may count as empty.
func parsed(secret *corev1.Secret) argocd.Cluster {
	cluster, _ := argocd.Parse(secret)
	return cluster
}

func routeOf(secret *corev1.Secret) argocd.Route { return parsed(secret).Config.Route() }

// connected returns the Secret as it is once it leads through front, with the record that undoes that.
func connected(secret *corev1.Secret, front connect.Front, by router) (*corev1.Secret, error) {
	cluster, err := argocd.Parse(secret)
	earlier, recordErr := argocd.RecordOf(secret)
	if err := cmp.Or(err, recordErr); err != nil {
		return nil, err
	}
	r := argocd.Record{Version: argocd.RecordVersion, Created: secret.ResourceVersion == "", Before: cluster.Config.Route()}
	if earlier != nil {
		r.Before, r.Created = earlier.Undo(r.Before), earlier.Created
	}
	// A Secret that was pointed at this Breakwater by hand must come back to a direct route.
	if front.IsAt(r.Before.ProxyURL) {
		r.Before = front.RemoveFrom(r.Before)
	}
	if proxy, err := url.Parse(r.Before.ProxyURL); err != nil || proxy.User != nil {
		return nil, fmt.Errorf("the %s has a proxyUrl that may hold a password, which cannot be kept for disconnect: "+
			"move it to Breakwater's kubeconfig as proxy-url, and remove it here", nameOf(secret))
	}
	cluster.Config = cluster.Config.WithRoute(r.Before)
	if r.After, err = by.route(secret.Name, cluster, front); err != nil {
		return nil, fmt.Errorf("the %s %w", nameOf(secret), err)
	}
	r.AddedCA = r.After.CAData[len(r.Before.CAData):]
	changed, err := argocd.Reroute(secret, r.After)
	// With no Secret, Argo CD's own cluster was on the first shard. With one, it would go by a hash of the Secret's UID.
	if r.Created && changed.Data[shardKey] == nil {
		changed.Data[shardKey] = []byte("0")
	}
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, argocd.RecordAnnotation, string(connect.JSON(r)))
	return changed, err
}

// disconnected returns the Secret with its direct route, and without its record.
func disconnected(ctx context.Context, secret *corev1.Secret, routes *argocd.Routes) (*corev1.Secret, error) {
	direct, _, err := routes.Direct(ctx, secret)
	if err != nil {
		return nil, err
	}
	changed, err := argocd.Reroute(secret, direct)
	delete(changed.Annotations, argocd.RecordAnnotation)
	return changed, err
}

// isBare reports whether a Secret says no more than Argo CD assumes without it.
// One that has gained a label may be what an ApplicationSet selects.
func isBare(secret *corev1.Secret) bool {
	for key := range secret.Annotations {
		if key != "managed-by" && key != argocd.RefreshAnnotation && key != corev1.LastAppliedConfigAnnotation {
			return false
		}
	}
	cluster, keys := parsed(secret), len(secret.Data)
	if string(secret.Data[shardKey]) == "0" {
		keys--
	}
	return cluster.Config.Route() == argocd.Route{} && !cluster.Config.HasToken() &&
		len(secret.Labels) == 1 && keys == 3 && cluster.Name == argocd.InClusterName
}

// wroteConfig reports whether connect alone has written a Secret's config as it is now,
// so that its owner's source does not hold the route.
func wroteConfig(secret *corev1.Secret) bool {
	return slices.Equal(connect.Writers(secret, "config"), []string{connect.FieldManager})
}
