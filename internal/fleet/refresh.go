package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
)

// refreshSpacing is the least time between refreshes of any two clusters, since each makes Argo CD list every kind again.
const refreshSpacing = 5 * time.Second

// refresher asks Argo CD to reload a cluster, through the cluster's Secret.
type refresher struct {
	client        kubernetes.Interface
	pace          *rate.Limiter
	asked, failed prometheus.Counter
}

func newRefresher(client kubernetes.Interface, metrics prometheus.Registerer) *refresher {
	results := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "breakwater_cluster_refreshes_total", Help: "Requests to Argo CD to reload a cluster in which a kind has recovered, by result.",
	}, []string{"result"})
	return &refresher{client: client, pace: rate.NewLimiter(rate.Every(refreshSpacing), 1), asked: results.WithLabelValues("asked"), failed: results.WithLabelValues("failed")}
}

// refresh waits for its turn.
func (r *refresher) refresh(ctx context.Context, secret diagnose.Object) error {
	if secret.Kind != kindSecret {
		return errors.New("the cluster has no Secret through which to ask for a refresh")
	}
	if err := r.pace.Wait(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, argocd.RefreshAnnotation, time.Now().UTC().Format(time.RFC3339))
	if _, err := r.client.CoreV1().Secrets(secret.Namespace).Patch(ctx, secret.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "breakwater"}); err != nil {
		r.failed.Inc()
		return fmt.Errorf("--refresh-recovered needs patch on the Secret %s: %w", secret.Name, err)
	}
	r.asked.Inc()
	klog.FromContext(ctx).Info("Asked Argo CD to refresh a cluster, since a kind works again", "secret", secret.Name)
	return nil
}
