package connect

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/internal/fleetstatus"
)

const (
	metricsPortName = "metrics"
	// A row takes well under a kilobyte, unless much is withheld.
	maxReportBytes = 64 << 20
)

var errNoAnswer = errors.New("a replica does not answer")

// askService asks every ready replica, since each knows only of the clusters that it serves.
func (a *ArgoCD) askService(ctx context.Context, service types.NamespacedName) (fleetstatus.Report, error) {
	ctx, stopForwarding := context.WithCancel(ctx)
	defer stopForwarding()
	pods, err := a.readyPods(ctx, service)
	if err != nil {
		return fleetstatus.Report{}, err
	}
	var replicas []*url.URL
	for _, ready := range pods {
		replica, err := a.forwardMetrics(ctx, ready.pod)
		if err != nil {
			return fleetstatus.Report{}, fmt.Errorf("forwarding a port of the pod %s: %w", ready.pod, err)
		}
		replicas = append(replicas, replica)
	}
	return AskReplicas(ctx, replicas)
}

func (a *ArgoCD) forwardMetrics(ctx context.Context, name types.NamespacedName) (*url.URL, error) {
	pod, err := a.client.CoreV1().Pods(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if port.Name == metricsPortName {
				return a.forward(ctx, podPort{name, port.ContainerPort})
			}
		}
	}
	return nil, fmt.Errorf("it has no port named %q", metricsPortName)
}

// AskReplicas returns what the replicas at these metrics addresses say together.
func AskReplicas(ctx context.Context, replicas []*url.URL) (fleetstatus.Report, error) {
	var reports []fleetstatus.Report
	for _, replica := range replicas {
		report, err := askReplica(ctx, replica)
		if err != nil {
			return fleetstatus.Report{}, err
		}
		reports = append(reports, report)
	}
	return merge(reports), nil
}

func askReplica(ctx context.Context, replica *url.URL) (report fleetstatus.Report, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, replica.JoinPath(fleetstatus.Path).String(), nil)
	if err != nil {
		return report, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return report, fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return report, fmt.Errorf("a replica answers %s for %s: it is older than this command, or was not reached on its own loopback", response.Status, fleetstatus.Path)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxReportBytes)).Decode(&report); err != nil {
		return report, fmt.Errorf("reading a replica's report: %w", err)
	}
	return report, nil
}

// merge keeps for each cluster the most telling state, the worst finding and the oldest schema.
func merge(reports []fleetstatus.Report) (merged fleetstatus.Report) {
	states := []fleetstatus.State{fleetstatus.Idle, fleetstatus.Starting, fleetstatus.Serving, fleetstatus.Forwarding, fleetstatus.Unreachable, fleetstatus.Unusable}
	severity := func(finding *fleetstatus.Finding) int {
		if finding == nil {
			return -2
		}
		return slices.Index([]string{"info", "warning", "error"}, finding.Severity)
	}
	for _, report := range reports {
		merged.Fleet = merged.Fleet || report.Fleet
		for _, row := range report.Clusters {
			at := slices.IndexFunc(merged.Clusters, func(c fleetstatus.Cluster) bool { return c.Name == row.Name && c.Server == row.Server })
			if at < 0 {
				merged.Clusters = append(merged.Clusters, row)
				continue
			}
			kept := &merged.Clusters[at]
			if slices.Index(states, row.State) > slices.Index(states, kept.State) {
				kept.State, kept.Problem = row.State, row.Problem
			}
			if severity(row.WorstFinding) > severity(kept.WorstFinding) {
				kept.WorstFinding = row.WorstFinding
			}
			if row.LastRequest.After(kept.LastRequest) {
				kept.LastRequest = row.LastRequest
			}
			if kept.SchemaConfirmed.IsZero() || !row.SchemaConfirmed.IsZero() && row.SchemaConfirmed.Before(kept.SchemaConfirmed) {
				kept.SchemaConfirmed = row.SchemaConfirmed
			}
			kept.Routed, kept.Withheld = cmp.Or(kept.Routed, row.Routed), sortedSet(append(kept.Withheld, row.Withheld...))
		}
	}
	return merged
}
