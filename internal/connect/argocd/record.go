package argocd

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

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
