package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"breakwater.dev/breakwater/internal/fleetstatus"
)

const networkPolicy = "-n " + frontNamespace + " networkpolicy/" + release

// installReleased leaves what a user of the last release has: its chart, its image, and the Secrets that its connect wrote.
func (s *suite) installReleased(ctx context.Context) error {
	if err := s.install(ctx, release+" "+filepath.Join(s.released, "manifests/chart")+" -n "+frontNamespace+asFleet); err != nil {
		return err
	}
	if err := s.podsRun(ctx, releasedBinary); err != nil {
		return err
	}
	if _, err := s.traffic(ctx, "in-cluster", direct); err != nil {
		return err
	}
	// --all leaves out the local cluster while that has neither a Secret nor an Application.
	if err := s.succeeds(ctx, releasedBinary+" connect argocd"); err != nil {
		return err
	}
	return s.connectFleet(ctx, releasedBinary)
}

// upgrade gives no image tag: the chart's own must be enough to replace the pods.
func (s *suite) upgrade(ctx context.Context) error {
	if err := s.rollTo(ctx, upgrade, currentBinary); err != nil {
		return err
	}
	return s.commands(ctx, "kubectl get "+networkPolicy)
}

func (s *suite) rollBack(ctx context.Context) error {
	return s.rollTo(ctx, "helm rollback "+release+" -n "+frontNamespace+" --wait", releasedBinary)
}

// rollTo runs a command after which the pods have the version of binary, with no request lost and no route changed.
func (s *suite) rollTo(ctx context.Context, line, binary string) error {
	before, err := s.routes(ctx)
	if err != nil {
		return err
	}
	pods, err := s.roll(ctx, line, bothClusters...)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		if restarts(pod) > 0 {
			return fmt.Errorf("%s restarted before it was ready", pod.Name)
		}
	}
	if err := s.podsRun(ctx, binary); err != nil {
		return err
	}
	if err := s.status(ctx, binary, 0, fleetstatus.Serving, bothClusters...); err != nil {
		return err
	}
	// A changed Secret would also have reset the agent's count of failures.
	after, err := s.routes(ctx)
	if err == nil && after != before {
		err = errors.New("the cluster Secrets have changed")
	}
	return err
}

// routes returns the config of both cluster Secrets. It holds a token, so it must not be printed.
func (s *suite) routes(ctx context.Context) (string, error) {
	output, err := s.quietly(ctx, "kubectl -n argocd get secrets breakwater-in-cluster remote -o jsonpath={.items[*].data.config}")
	if found := len(strings.Fields(output.Stdout)); err == nil && found != len(bothClusters) {
		err = fmt.Errorf("%d cluster Secrets have a config", found)
	}
	return output.Stdout, err
}

var buildInfo = regexp.MustCompile(`(?m)^breakwater_build_info\{.*version="([^"]+)"`)

// podsRun checks that each replica says that it has the version of binary. A tag would not show what a node had cached under it.
func (s *suite) podsRun(ctx context.Context, binary string) error {
	pods, err := s.settled(ctx, replicas)
	if err != nil {
		return err
	}
	version, err := s.quietly(ctx, binary+" version")
	if err != nil {
		return err
	}
	for _, pod := range pods {
		var metrics []byte
		err := until(ctx, "the metrics of "+pod.Name, func(ctx context.Context) (err error) {
			metrics, err = s.client.CoreV1().Pods(frontNamespace).ProxyGet("http", pod.Name, "9090", "metrics", nil).DoRaw(ctx)
			return err
		})
		if err != nil {
			return err
		}
		if found := buildInfo.FindSubmatch(metrics); found == nil || !strings.Contains(version.Stdout, " "+string(found[1])+" ") {
			return fmt.Errorf("%s has the metric %q, and the binary says %q", pod.Name, found, version.Stdout)
		}
	}
	fmt.Print("   the pods run ", version.Stdout)
	return nil
}

// leaveReleased has this checkout's binary undo what the released one recorded.
func (s *suite) leaveReleased(ctx context.Context) error {
	if err := s.disconnect(ctx); err != nil {
		return err
	}
	err := s.commands(ctx,
		"kubectl -n argocd delete secret remote",
		patiently("helm uninstall breakwater -n breakwater"),
		patiently("kubectl delete namespace breakwater"))
	if err != nil {
		return err
	}
	return s.noClusterObjects(ctx)
}
