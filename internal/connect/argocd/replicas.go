package argocd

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

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/fleetstatus"
)

// maxReportBytes holds some thousand clusters with a dozen findings each.
const maxReportBytes = 256 << 20

var errNoAnswer = errors.New("a replica does not answer")

// answer is what the replicas of one Breakwater say together. Each knows only of the clusters that it serves.
type answer struct {
	report fleetstatus.Report
	// capacities has one for each replica that knows its own.
	capacities []fleetstatus.Capacity
	err        error
}

// ask asks the given replicas or, with none, the pods of the Service that proxy names.
func (a *ArgoCD) ask(ctx context.Context, proxy *url.URL, given []*url.URL) answer {
	if len(given) > 0 {
		return askReplicas(ctx, given)
	}
	service, isService := argocd.ServiceAt(proxy.Hostname())
	if !isService {
		return answer{err: errors.New("its Breakwater has no Service in this cluster: give --metrics-url")}
	}
	ctx, stopForwarding := context.WithCancel(ctx)
	defer stopForwarding()
	replicas, err := a.Replicas(ctx, service)
	if err != nil {
		return answer{err: err}
	}
	return askReplicas(ctx, replicas)
}

func askReplicas(ctx context.Context, replicas []*url.URL) (said answer) {
	var reports []fleetstatus.Report
	for _, replica := range replicas {
		report, err := AskReplica[fleetstatus.Report](ctx, replica, fleetstatus.Path)
		if err != nil {
			return answer{err: err}
		}
		if reports = append(reports, report); report.Capacity.Room > 0 {
			said.capacities = append(said.capacities, report.Capacity)
		}
	}
	said.report = merge(reports)
	return said
}

// AskReplica reads one of the pages that a replica serves on its loopback.
func AskReplica[T any](ctx context.Context, replica *url.URL, path string) (report T, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, replica.JoinPath(path).String(), nil)
	if err != nil {
		return report, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return report, fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return report, fmt.Errorf("a replica answers %s for %s: it is older than this command, or was not reached on its own loopback", response.Status, path)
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
