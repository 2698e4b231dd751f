package main

import (
	"fmt"
	"os"
	"time"

	"github.com/argoproj/gitops-engine/pkg/cache"
	"github.com/argoproj/gitops-engine/pkg/sync"
	"github.com/argoproj/gitops-engine/pkg/sync/common"
	"github.com/argoproj/gitops-engine/pkg/utils/kube"
	"github.com/argoproj/gitops-engine/pkg/utils/tracing"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

type operation struct {
	Phase     common.OperationPhase `json:"phase"`
	Message   string                `json:"message"`
	Resources []resource            `json:"resources"`

	started metav1.Time
	results []common.ResourceSyncResult
}

type resource struct {
	Kind      string                `json:"kind"`
	Namespace string                `json:"namespace"`
	Name      string                `json:"name"`
	Status    common.ResultCode     `json:"status"`
	Hook      common.HookType       `json:"hook"`
	Phase     common.OperationPhase `json:"phase"`
	Message   string                `json:"message"`
}

func syncManifests(cluster cache.ClusterCache, config *rest.Config, o options) (*operation, error) {
	manifests, err := os.ReadFile(o.manifests)
	if err != nil {
		return nil, err
	}
	targets, err := readTargets(cluster, manifests, o.namespace)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.manifests, err)
	}
	return syncTargets(cluster, config, targets, o), nil
}

func readTargets(cluster cache.ClusterCache, manifests []byte, namespace string) ([]*unstructured.Unstructured, error) {
	targets, err := kube.SplitYAML(manifests)
	for _, target := range targets {
		if target.GetNamespace() == "" && kube.IsNamespacedOrUnknown(cluster, target.GroupVersionKind().GroupKind()) {
			target.SetNamespace(namespace)
		}
	}
	return targets, err
}

func syncTargets(cluster cache.ClusterCache, config *rest.Config, targets []*unstructured.Unstructured, o options) *operation {
	op := &operation{Phase: common.OperationRunning, started: metav1.Now()}
	for {
		if err := op.step(cluster, config, targets, o); err != nil {
			op.Phase, op.Message = common.OperationError, err.Error()
		}
		if op.Phase.Completed() || time.Since(op.started.Time) > o.timeout {
			break
		}
		time.Sleep(250 * time.Millisecond)
	}
	for _, r := range op.results {
		op.Resources = append(op.Resources, resource{
			Kind: r.ResourceKey.Kind, Namespace: r.ResourceKey.Namespace, Name: r.ResourceKey.Name,
			Status: r.Status, Hook: r.HookType, Phase: r.HookPhase, Message: r.Message,
		})
	}
	return op
}

// step advances the operation by one wave. As in Argo CD's controller, each step reads the live
// objects again, and carries over only the results so far.
func (op *operation) step(cluster cache.ClusterCache, config *rest.Config, targets []*unstructured.Unstructured, o options) error {
	live, err := cluster.GetManagedLiveObjs(targets, ownedBy(o.application))
	if err != nil {
		return err
	}
	// Argo CD's default, foreground, would wait for a garbage collector that a bare control plane lacks.
	propagation := metav1.DeletePropagationBackground
	engine, cleanUp, err := sync.NewSyncContext("test", sync.Reconcile(targets, live, o.namespace, cluster), config, config,
		&kube.KubectlCmd{Log: klog.Background(), Tracer: tracing.NopTracer{}}, o.namespace, cluster.GetOpenAPISchema(),
		sync.WithInitialState(op.Phase, op.Message, op.results, op.started),
		sync.WithPrune(true),
		sync.WithPrunePropagationPolicy(&propagation),
		sync.WithServerSideApply(o.serverSide),
		sync.WithServerSideApplyManager("argocd-controller"),
	)
	if err != nil {
		return err
	}
	defer cleanUp()
	engine.Sync()
	op.Phase, op.Message, op.results = engine.GetState()
	return nil
}
