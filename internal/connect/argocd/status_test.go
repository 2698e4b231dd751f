package argocd

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
	"breakwater.dev/breakwater/internal/fleetstatus"
)

func TestMergeKeepsWhatMattersOfEachReplica(t *testing.T) {
	early, late := time.Unix(100, 0), time.Unix(200, 0)
	warning, failure := &fleetstatus.Finding{Severity: "warning"}, &fleetstatus.Finding{Severity: "error"}
	var reports []fleetstatus.Report
	for _, row := range []fleetstatus.Cluster{
		{State: fleetstatus.Idle},
		{State: fleetstatus.Serving, SchemaConfirmed: late, LastRequest: late, Withheld: []string{"b"}, WorstFinding: failure},
		{State: fleetstatus.Unreachable, Problem: "timeout", SchemaConfirmed: early, LastRequest: early, Withheld: []string{"a", "b"}, WorstFinding: warning},
		{State: fleetstatus.Idle},
	} {
		reports = append(reports, fleetstatus.Report{Clusters: []fleetstatus.Cluster{row}})
	}
	want := []fleetstatus.Cluster{{
		State: fleetstatus.Unreachable, Problem: "timeout", SchemaConfirmed: early, LastRequest: late, Withheld: []string{"a", "b"}, WorstFinding: failure,
	}}
	if diff := cmp.Diff(want, merge(reports).Clusters); diff != "" {
		t.Error(diff)
	}
}

func TestWhenAClusterCountsAsNotServed(t *testing.T) {
	prod, routed := argocd.ManagedCluster{Name: "prod", Server: "https://prod.test"}, foundRoute{proxy: frontNamed("front").ProxyURL}
	reporting := func(fleet bool, row fleetstatus.Cluster) answer {
		return answer{report: fleetstatus.Report{Fleet: fleet, Clusters: []fleetstatus.Cluster{row}}}
	}
	own := fleetstatus.Cluster{Local: true, Server: "https://another-name.test", State: fleetstatus.Serving}
	for name, test := range map[string]struct {
		route     foundRoute
		said      answer
		state     fleetstatus.State
		notServed bool
	}{
		"idle":                 {routed, reporting(true, fleetstatus.Cluster{Server: prod.Server, State: fleetstatus.Idle}), fleetstatus.Idle, false},
		"a front of its own":   {routed, reporting(false, own), fleetstatus.Serving, false},
		"not in the fleet":     {routed, reporting(true, own), Down, true},
		"no replica":           {routed, answer{err: connect.ErrNoReadyPod}, Down, true},
		"direct, no replica":   {foundRoute{}, answer{err: connect.ErrNoReadyPod}, "", false},
		"could not ask":        {routed, answer{err: errors.New("no port-forward")}, Unknown, false},
		"a route that is void": {foundRoute{proxy: routed.proxy, problem: "ignored"}, reporting(false, own), fleetstatus.Unusable, true},
	} {
		if row := rowOf(prod, test.route, test.said); row.State != test.state || NotServed(row) != test.notServed {
			t.Errorf("%s: got %+v", name, row)
		}
	}
}
