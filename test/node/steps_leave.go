package main

import (
	"context"
	"errors"
	"fmt"

	argoconnect "breakwater.dev/breakwater/internal/connect/argocd"
	"breakwater.dev/breakwater/test/node/tally"
)

// connectionObjects are those that "connect" creates.
const connectionObjects = "-n argocd configmap/breakwater-ca-bundle secret/breakwater-in-cluster"

func (s *suite) disconnectUnready(ctx context.Context) error {
	if err := s.commands(ctx, "kubectl -n breakwater scale deployment/breakwater --replicas=0"); err != nil {
		return err
	}
	if _, err := s.settled(ctx, 0); err != nil {
		return err
	}
	if err := s.status(ctx, currentBinary, 1, argoconnect.Down, bothClusters...); err != nil {
		return err
	}
	// A StatefulSet never replaces a pod that is not ready, so "disconnect" has to.
	if err := s.agent("DELETE", tally.ReadyPath).Do(ctx).Error(); err != nil {
		return err
	}
	if err := s.commands(ctx, patiently("kubectl -n argocd wait --for=condition=Ready=false pod/"+controllerPod)); err != nil {
		return err
	}
	return s.disconnect(ctx)
}

func (s *suite) disconnect(ctx context.Context) error {
	if err := s.succeeds(ctx, "breakwater disconnect argocd"); err != nil {
		return err
	}
	if err := s.commands(ctx, patiently("kubectl -n argocd rollout status statefulset/argocd-application-controller")); err != nil {
		return err
	}
	for _, cluster := range bothClusters {
		if _, err := s.traffic(ctx, cluster, direct); err != nil {
			return err
		}
	}
	return s.nothing(ctx, connectionObjects)
}

func (s *suite) uninstall(ctx context.Context) error {
	err := s.commands(ctx,
		patiently("kubectl wait --for=condition=Available=false apiservice/"+apiService),
		patiently("helm uninstall breakwater -n breakwater"),
		patiently("kubectl delete namespace breakwater"))
	if err != nil {
		return err
	}
	return s.noClusterObjects(ctx)
}

func (s *suite) uninstallBackwards(ctx context.Context) error {
	if err := s.commands(ctx, patiently("helm install "+chart+" --create-namespace --set apiService.enabled=true --set replicas=1 --wait")); err != nil {
		return err
	}
	if err := errors.Join(s.apiServiceAnswers(ctx), s.succeeds(ctx, "breakwater connect argocd")); err != nil {
		return err
	}
	if _, err := s.traffic(ctx, "in-cluster", throughFront); err != nil {
		return err
	}
	// The namespace can finish deleting only if the replica deletes the APIService.
	if err := s.commands(ctx, patiently("kubectl delete namespace breakwater")); err != nil {
		return err
	}
	if err := s.nothing(ctx, "apiservice/"+apiService); err != nil {
		return fmt.Errorf("with the namespace gone: %w", err)
	}
	if err := s.disconnect(ctx); err != nil {
		return err
	}
	// Helm's record went with the namespace, so what the chart made outside it is deleted by its label.
	return s.commands(ctx,
		"kubectl delete "+clusterKinds+",rolebindings -n kube-system -l "+frontSelector,
		"kubectl delete "+holdObjects,
		"kubectl delete --ignore-not-found validatingadmissionpolicybinding breakwater-hold-conditions")
}
