package monitor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"breakwater.dev/breakwater/apiserver/v1alpha1"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/source"
)

var things = schema.GroupVersionResource{Group: "g", Version: "v1", Resource: "things"}

func failing() *world {
	return &world{lists: []source.ListReport{{Resource: things, Outcome: source.ListFails, Error: "x509: the cause", Account: "agent"}}}
}

// faults returns the findings that are not about gaps.
func faults(t *testing.T, fleet *Fleet) (found []v1alpha1.Finding) {
	t.Helper()
	synctest.Wait()
	all, err := fleet.Findings()
	if err != nil {
		t.Fatal(err)
	}
	for _, finding := range all {
		if finding.Labels[v1alpha1.LabelChecked] == "true" {
			found = append(found, finding)
		}
	}
	return found
}

func TestWhatAFailingListDoesToArgoCD(t *testing.T) {
	for want, report := range map[string]source.ListReport{
		"stay Synced and Healthy on a stale cache":  {Outcome: source.ListFails, StaleCache: true},
		"wait, and cannot be deleted":               {Outcome: source.ListFails, Withheld: true, Blinds: true},
		"from Argo CD, because it watches no CRDs":  {Outcome: source.ListFails, Obstacle: "it watches no CRDs"},
		"annotate secret/cluster-1 --namespace=cd ": {Outcome: source.ListRecovered},
	} {
		synctest.Test(t, func(t *testing.T) {
			fleet := (&world{}).start(t)
			report.Resource, report.Program = things, "argocd-application-controller"
			w := &world{lists: []source.ListReport{report}}
			w.join(t.Context(), fleet, diagnose.Cluster{Name: "prod", Secret: diagnose.Object{Kind: "Secret", Namespace: "cd", Name: "cluster-1"}}, "")
			if f := faults(t, fleet)[0]; f.Name != "prod.unlistable-resource.v1.g" || !strings.Contains(fmt.Sprint(f.Impact, f.Evidence, f.Remedy), want) {
				t.Errorf("want %q in %+v", want, f)
			}
			w.after(time.Minute, func() { w.lists = nil })
			if left := faults(t, fleet); len(left) > 0 {
				t.Errorf("it lingers: %+v", left)
			}
		})
	}
}

func TestFirstSeenSurvivesARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "findings")
	synctest.Test(t, func(t *testing.T) {
		// ageAfterRestart starts a server that meets the fault after a delay, and stops it an hour later.
		ageAfterRestart := func(delay time.Duration) time.Duration {
			ctx, stop := context.WithCancel(t.Context())
			defer synctest.Wait()
			defer stop()
			w, fleet := &world{}, &Fleet{}
			w.join(ctx, fleet, diagnose.Cluster{}, path)
			time.Sleep(delay)
			w.after(time.Hour, func() { w.lists = failing().lists })
			return time.Since(faults(t, fleet)[0].CreationTimestamp.Time).Round(time.Minute)
		}
		for i, c := range []struct{ delay, want time.Duration }{{0, time.Hour}, {time.Minute, 121 * time.Minute}, {restoreFor + time.Minute, time.Hour}} {
			if got := ageAfterRestart(c.delay); got != c.want {
				t.Errorf("start %d: want the age %s, got %s", i+1, c.want, got)
			}
		}
		if err := os.WriteFile(path, []byte(`{"cut`), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := ageAfterRestart(0); got != time.Hour {
			t.Errorf("after a damaged file: %s", got)
		}
	})
}

func TestFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet, healthy := &Fleet{OwnName: "in-cluster"}, &world{}
		ctx, drop := context.WithCancel(t.Context())
		defer drop()
		failing().join(t.Context(), fleet, diagnose.Cluster{}, "")
		failing().join(ctx, fleet, diagnose.Cluster{Name: "https://Prod.example.com:6443"}, "")
		healthy.join(t.Context(), fleet, diagnose.Cluster{Name: "healthy"}, "")
		fleet.SetUnusable([]diagnose.UnusableCluster{{Name: "broken", Problem: "no server"}})

		var clusters []string
		for _, f := range faults(t, fleet) {
			clusters = append(clusters, f.Cluster)
			if problems := append(validation.IsDNS1123Subdomain(f.Name), validation.IsValidLabelValue(f.Labels[v1alpha1.LabelCluster])...); len(problems) > 0 {
				t.Errorf("%s: %v", f.Name, problems)
			}
			if remote := strings.HasPrefix(f.Cluster, "https"); remote != strings.Contains(fmt.Sprint(f.Remedy), "--context=https://Prod") {
				t.Errorf("only a remote cluster's commands name a context: %+v", f)
			}
		}
		if got := fmt.Sprint(clusters); got != "[in-cluster broken https://Prod.example.com:6443]" {
			t.Errorf("findings of %s", got)
		}
		if worst, _ := fleet.Worst("in-cluster"); !strings.Contains(worst.Evidence[0], "for agent: x509: the cause") {
			t.Errorf("the finding lacks the caller or the error: %+v", worst)
		}

		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(fleet)
		families, err := registry.Gather()
		series := map[string]int{}
		for _, metric := range families[0].Metric {
			series[metric.Label[0].GetValue()]++
		}
		if err != nil || series["healthy"] != 0 || series["broken"] != 1 || series["in-cluster"] < 40 {
			t.Errorf("series of breakwater_findings: %v, %v", series, err)
		}

		drop()
		fleet.SetUnusable(nil)
		healthy.after(time.Hour, func() { healthy.runs = 0 })
		healthy.after(0, func() {
			if healthy.runs > 70 {
				t.Errorf("%d runs in an hour of a remote cluster in which nothing changes", healthy.runs)
			}
		})
		if left := faults(t, fleet); len(left) != 1 {
			t.Errorf("clusters that are gone have findings: %+v", left)
		}
	})
}
