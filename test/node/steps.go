package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/fleetstatus"
)

type step struct {
	name string
	run  func(context.Context) error
}

const (
	chart   = release + " manifests/chart -n " + frontNamespace
	upgrade = "helm upgrade " + chart + " --reset-then-reuse-values --wait"
	asFleet = " --set fleet.argocdNamespace=" + argoNamespace
)

func (s *suite) steps() []step {
	upgrading := []step{
		{"install the last release for a fleet, and connect with its binary", s.installReleased},
		{"upgrade under traffic", s.upgrade},
		{"roll back under traffic", s.rollBack},
		{"undo the last release's connect, and uninstall", s.leaveReleased},
	}
	removeAgent := step{"remove the stand-in for Argo CD", func(ctx context.Context) error {
		return s.commands(ctx, patiently("kubectl delete -f test/node/argocd.yaml"))
	}}
	if s.upgradeOnly {
		return append(upgrading, removeAgent)
	}
	return append(upgrading, []step{
		{"install", func(ctx context.Context) error { return s.install(ctx, chart) }},
		{"connect", s.connect},
		{"crash a container", s.crash},
		{"evict one pod, and kill the other", s.evictAndKill},
		{"turn on the APIService and fleet mode under traffic", s.turnOn},
		{"connect a fleet", func(ctx context.Context) error { return s.connectFleet(ctx, currentBinary) }},
		{"disconnect, with Breakwater down and the controller not ready", s.disconnectUnready},
		{"uninstall in the manual's order, with Breakwater down", s.uninstall},
		{"install again, then delete the namespace first and disconnect last", s.uninstallBackwards},
		removeAgent,
	}...)
}

// install takes the arguments of "helm install".
func (s *suite) install(ctx context.Context, args string) error {
	err := s.commands(ctx,
		"kubectl create namespace breakwater",
		"kubectl label namespace breakwater pod-security.kubernetes.io/enforce=restricted",
		"kubectl apply -f test/node/argocd.yaml",
		patiently("helm install "+args+" --wait"))
	if err != nil {
		return err
	}
	pods, err := s.settled(ctx, replicas)
	for _, pod := range pods {
		if restarts(pod) > 0 {
			return fmt.Errorf("%s restarted before it was ready", pod.Name)
		}
	}
	return err
}

func restarts(pod corev1.Pod) (count int32) {
	for _, status := range pod.Status.ContainerStatuses {
		count += status.RestartCount
	}
	return count
}

func (s *suite) connect(ctx context.Context) error {
	if _, err := s.traffic(ctx, "in-cluster", direct); err != nil {
		return err
	}
	if err := s.succeeds(ctx, "breakwater connect argocd --dry-run"); err != nil {
		return err
	}
	if err := s.nothing(ctx, connectionObjects); err != nil {
		return fmt.Errorf("after a dry run: %w", err)
	}
	if err := s.succeeds(ctx, "breakwater connect argocd"); err != nil {
		return err
	}
	if _, err := s.traffic(ctx, "in-cluster", throughFront); err != nil {
		return err
	}
	return s.status(ctx, currentBinary, 0, fleetstatus.Serving, "in-cluster")
}

// crash ends both processes with no warning, so that it surely hits the one that the agent uses.
func (s *suite) crash(ctx context.Context) error {
	pods, err := s.settled(ctx, replicas)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		if err := s.commands(ctx, "kubectl -n breakwater debug "+pod.Name+
			" --target=breakwater --profile=restricted --image=breakwater-test-agent:v1 --image-pull-policy=Never -- /agent -abort"); err != nil {
			return err
		}
	}
	for _, pod := range pods {
		err := until(ctx, pod.Name+" to restart and be ready", func(ctx context.Context) error {
			now, err := s.client.CoreV1().Pods(frontNamespace).Get(ctx, pod.Name, metav1.GetOptions{})
			if err == nil && (restarts(*now) == restarts(pod) || !isReady(*now)) {
				return fmt.Errorf("its containers are %+v", now.Status.ContainerStatuses)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	_, err = s.traffic(ctx, "in-cluster", throughFront)
	return err
}

func (s *suite) evictAndKill(ctx context.Context) error {
	pods, err := s.settled(ctx, replicas)
	if err != nil {
		return err
	}
	evict := func(ctx context.Context, pod corev1.Pod) error {
		// client-go would wait out a refusal, until the budget allows the eviction.
		return s.client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
			Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace}}).MaxRetries(0).Do(ctx).Error()
	}
	err = s.losslessly(ctx, []string{"in-cluster"}, func() error {
		if err := until(ctx, "the budget to allow one eviction", func(ctx context.Context) error { return evict(ctx, pods[0]) }); err != nil {
			return err
		}
		if err := evict(ctx, pods[1]); !apierrors.IsTooManyRequests(err) {
			return errors.Join(errors.New("the disruption budget did not refuse to evict the last replica"), err)
		}
		_, err := s.settled(ctx, replicas, pods[0])
		return err
	})
	if err != nil {
		return err
	}
	// The agent has moved to this pod, unless the new one was very quick. It gets no time to finish, so requests may fail.
	if err := s.commands(ctx, "kubectl -n breakwater delete pod --grace-period=1 "+pods[1].Name); err != nil {
		return err
	}
	if _, err := s.traffic(ctx, "in-cluster", throughFront); err != nil {
		return err
	}
	_, err = s.settled(ctx, replicas, pods...)
	return err
}

func (s *suite) turnOn(ctx context.Context) error {
	if _, err := s.roll(ctx, upgrade+" --set apiService.enabled=true"+asFleet, "in-cluster"); err != nil {
		return err
	}
	if err := s.apiServiceAnswers(ctx); err != nil {
		return err
	}
	// An APIService that does not answer would keep this namespace Terminating.
	return s.commands(ctx, "kubectl create namespace breakwater-scratch", patiently("kubectl delete namespace breakwater-scratch"))
}

func (s *suite) apiServiceAnswers(ctx context.Context) error {
	fmt.Println("   $ kubectl get findings,apisources")
	return until(ctx, "the APIService to answer", func(ctx context.Context) error {
		output, err := s.quietly(ctx, "kubectl get findings,apisources -o name")
		if err == nil && !strings.Contains(output.Stdout, "apisource.breakwater.dev/") {
			return fmt.Errorf("it lists no APISource: %q", output.Stdout)
		}
		return err
	})
}

func (s *suite) connectFleet(ctx context.Context, binary string) error {
	if err := s.addRemoteCluster(ctx); err != nil {
		return err
	}
	if _, err := s.traffic(ctx, "remote", direct); err != nil {
		return err
	}
	if err := s.succeeds(ctx, binary+" connect argocd --all"); err != nil {
		return err
	}
	for _, cluster := range bothClusters {
		if _, err := s.traffic(ctx, cluster, throughFront); err != nil {
			return err
		}
	}
	return s.status(ctx, binary, 0, fleetstatus.Serving, bothClusters...)
}

// addRemoteCluster writes the Secret that "argocd cluster add" would.
func (s *suite) addRemoteCluster(ctx context.Context) error {
	token, tokenErr := s.quietly(ctx, "kubectl -n argocd create token argocd-application-controller --duration=24h")
	ca, caErr := s.client.CoreV1().ConfigMaps(argoNamespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	if err := errors.Join(tokenErr, caErr); err != nil {
		return err
	}
	config, err := json.Marshal(argocd.Config{
		BearerToken: strings.TrimSpace(token.Stdout),
		TLS:         argocd.TLS{ServerName: "kubernetes.default.svc", CAData: []byte(ca.Data["ca.crt"])},
	})
	if err != nil {
		return err
	}
	_, err = s.client.CoreV1().Secrets(argoNamespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "remote", Labels: map[string]string{argocd.TypeLabel: "cluster"}},
		StringData: map[string]string{"name": "remote", "server": "https://remote.argocd.svc", "config": string(config)},
	}, metav1.CreateOptions{FieldManager: "argocd-server"})
	return err
}
