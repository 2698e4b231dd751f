package fleet

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/source"
)

// A refresh makes Argo CD list every kind of a cluster again, so both rates are bounded.
const (
	// refreshSpacing is the least time between refreshes of any two clusters by one replica.
	refreshSpacing = 5 * time.Second
	// clusterRefreshSpacing is the least time between refreshes of one cluster. Replicas learn of each other's from the Secret.
	clusterRefreshSpacing = 5 * time.Minute
)

// refreshRecovered asks Argo CD to reload each cluster in which a withheld kind works again, until
// ctx ends. Argo CD would otherwise not watch that kind before its next full sync.
func (f *Fleet) refreshRecovered(ctx context.Context, client kubernetes.Interface, metrics prometheus.Registerer) {
	refreshes := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "breakwater_cluster_refreshes_total", Help: "Requests to Argo CD to reload a cluster in which a kind has recovered, by result.",
	}, []string{"result"})
	asked, failed := refreshes.WithLabelValues("asked"), refreshes.WithLabelValues("failed")

	// tried also spaces the attempts that fail, and so leave no mark on the Secret.
	tried := map[diagnose.Object]time.Time{}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for secret, at := range tried {
			if time.Since(at) >= clusterRefreshSpacing {
				delete(tried, secret)
			}
		}
		for s, upstream := range f.inUse {
			if _, recently := tried[s.source]; recently || !needsRefresh(upstream.ListReports(), s.refreshed) {
				continue
			}
			tried[s.source] = time.Now()
			log := klog.FromContext(ctx).WithValues("cluster", s.name, "secret", s.source.Name)
			if err := askForRefresh(ctx, client, s.source); err != nil {
				failed.Inc()
				log.Error(err, "Cannot ask Argo CD to refresh a cluster; --refresh-recovered needs patch on its Secret")
			} else {
				asked.Inc()
				log.Info("Asked Argo CD to refresh a cluster, since a kind works again")
			}
			return
		}
	}, refreshSpacing)
}

// inUse yields each cluster that has both an upstream and a source.
func (f *Fleet) inUse(yield func(spec, Upstream) bool) {
	current := f.current.Load()
	for _, s := range current.local {
		if s.name = LocalName; !yield(s, f.config.Local) {
			return
		}
	}
	for _, m := range current.members {
		if view := m.view(); view.session != nil && !yield(view.cluster.spec, view.session.upstream) {
			return
		}
	}
}

func needsRefresh(reports []source.ListReport, refreshed time.Time) bool {
	return time.Since(refreshed) >= clusterRefreshSpacing && slices.ContainsFunc(reports, func(report source.ListReport) bool {
		// The annotation holds whole seconds.
		return report.Outcome == source.ListRecovered && !report.WatchedAgain && refreshed.Before(report.Since.Truncate(time.Second))
	})
}

func askForRefresh(ctx context.Context, client kubernetes.Interface, secret diagnose.Object) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, argocd.RefreshAnnotation, time.Now().UTC().Format(time.RFC3339))
	_, err := client.CoreV1().Secrets(secret.Namespace).Patch(ctx, secret.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "breakwater"})
	return err
}
