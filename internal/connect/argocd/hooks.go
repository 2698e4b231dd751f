package argocd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
)

// maxHooksShown is for each cluster. "doctor" lists them all.
const maxHooksShown = 20

// keptHooks names the hooks whose delete Breakwater refuses by default. It reads metadata only, where Argo CD would.
func keptHooks(ctx context.Context, config *rest.Config, cluster argocd.Cluster) (found []string, err error) {
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	for _, kind := range []string{"Secret", "PersistentVolumeClaim", "PersistentVolume"} {
		namespaces := cluster.Namespaces
		if len(namespaces) == 0 || kind == "PersistentVolume" && cluster.ClusterResources {
			namespaces = []string{metav1.NamespaceAll}
		} else if kind == "PersistentVolume" {
			continue
		}
		for _, namespace := range namespaces {
			objects := client.Resource(corev1.SchemeGroupVersion.WithResource(strings.ToLower(kind) + "s")).Namespace(namespace)
			pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return objects.List(ctx, options)
			})
			err = cmp.Or(err, pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
				item := object.(*metav1.PartialObjectMetadata)
				hook, isHook := diagnose.SummarizeHook(diagnose.Object{Kind: kind, Namespace: item.Namespace, Name: item.Name}, item.Annotations)
				if isHook && hook.IsProtected() {
					found = append(found, hook.Object.String())
				}
				return nil
			}))
		}
	}
	return found, err
}

// warnOfKeptHooks spares users from learning of them by a failed sync.
func (c *connection) warnOfKeptHooks() {
	var unread []string
	var why error
	for _, o := range c.plan.Sound() {
		seen, checked := c.seen[o]
		if !checked || seen.hooksErr != nil {
			unread, why = append(unread, o.Name), cmp.Or(why, seen.hooksErr, errors.New("--skip-check"))
		}
		if len(seen.hooks) == 0 {
			continue
		}
		shown := strings.Join(seen.hooks[:min(len(seen.hooks), maxHooksShown)], ", ")
		if more := len(seen.hooks) - maxHooksShown; more > 0 {
			shown += fmt.Sprintf(" and %d more", more)
		}
		c.plan.Warn("in the cluster %s, Argo CD deletes these hooks at each sync although they are marked to be kept: %s. "+
			`Breakwater refuses that by default, so those syncs will fail until the charts change; "breakwater doctor" shows how`, o.Name, shown)
	}
	if len(unread) > 0 {
		c.plan.Warn(`could not look for kept hooks, whose delete Breakwater refuses, in %s, such as %s (%v); "breakwater doctor" lists them`,
			diagnose.Counted(len(unread), "cluster"), unread[0], why)
	}
}
