package faults

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/harness"
)

func TestDeadAggregatedAPI(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	ctx := t.Context()
	reports := backend.New(t, b.cluster, backend.Options{Group: "reports.example.com"})
	harness.Must(t, reports.Register(ctx))
	awaitAdvertised(t, b.through, reports.GVR, "v1", true)
	b.awaitDescription(t, reports, backend.Description)
	healthy := render(t, b.direct)
	if !strings.Contains(healthy, `reports: "true"`) {
		t.Fatalf("the chart does not see the API:\n%s", healthy)
	}

	kill := func() {
		reports.Stop()
		harness.Must(t, reports.WaitAvailable(ctx, false))
		harness.Eventually(t, "upstream to mark the API Stale", func() error {
			if _, err := aggregatedEntry(t, b.direct, reports.GVR); !errors.Is(err, errStale) {
				return fmt.Errorf("got: %w", err)
			}
			return nil
		})
	}
	kill()

	t.Run("its kinds stay, without list and watch", func(t *testing.T) {
		awaitAdvertised(t, b.through, reports.GVR, "v1", false)
		b.awaitDescription(t, reports, backend.Description)
		b.awaitSaid(t, "/apis", reports.GVK.GroupVersion(), "remembered")
		for _, legacy := range []bool{false, true} {
			for config, wantError := range map[*rest.Config]bool{b.direct: true, b.through: false} {
				client := discovery.NewDiscoveryClientForConfigOrDie(quiet(config))
				client.UseLegacyDiscovery = legacy
				if _, _, err := client.ServerGroupsAndResources(); (err != nil) != wantError {
					t.Errorf("legacy=%t, through=%t: got the error %v", legacy, config == b.through, err)
				}
			}
		}
		output, err := harness.Kubectl(ctx, b.through, "api-resources", "--api-group", reports.GVK.Group)
		if err != nil || !strings.Contains(output.Stdout, reports.GVK.Kind) {
			t.Errorf("kubectl api-resources gave %q, %v", output.Stdout, err)
		}
	})
	t.Run("a chart renders the same", func(t *testing.T) {
		if render(t, b.direct) == healthy {
			t.Fatal("the fault does not change the chart directly")
		}
		if got := render(t, b.through); got != healthy {
			t.Errorf("got:\n%s\nwant:\n%s", got, healthy)
		}
	})
	t.Run("Argo CD syncs, does not list it and keeps it as a capability", func(t *testing.T) {
		expectWithheld(t, b.syncThrough(t, 1), "reports.example.com/v1/Report")
	})
	t.Run("promise 1: its objects get upstream's error", func(t *testing.T) {
		reply, err := harness.Get(ctx, b.through, "/apis/reports.example.com/v1/reports")
		harness.Must(t, err)
		if reply.Status != http.StatusServiceUnavailable || strings.Contains(string(reply.Body), "Breakwater") {
			t.Errorf("got %d %s", reply.Status, reply.Body)
		}
	})
	t.Run("a restart remembers it", func(t *testing.T) {
		harness.Must(t, b.front.Restart(ctx))
		awaitAdvertised(t, b.through, reports.GVR, "v1", false)
		b.awaitDescription(t, reports, backend.Description)
	})
	t.Run("stale passes upstream's answer on", func(t *testing.T) {
		harness.Must(t, b.front.Stop(ctx))
		passing := withFront(t, b.cluster, harness.BreakwaterOptions{CacheDir: b.front.CacheDir, Flags: []string{"--unavailable-apis=stale"}})
		get(t, passing.through, "/apis")
		if _, err := aggregatedEntry(t, passing.through, reports.GVR); !errors.Is(err, errStale) {
			t.Errorf("the aggregated form gave: %v", err)
		}
		if _, err := legacyEntry(t, passing.through, reports.GVR); err == nil || !strings.Contains(err.Error(), "503") {
			t.Errorf("the legacy form gave: %v", err)
		}
	})
	harness.Must(t, b.front.Start(ctx))

	t.Run("it recovers", func(t *testing.T) {
		harness.Must(t, reports.Start())
		harness.Must(t, reports.WaitAvailable(ctx, true))
		awaitAdvertised(t, b.through, reports.GVR, "v1", true)
		b.awaitUpstreamsDiscovery(t)
	})
	t.Run("it is forgotten with its APIService", func(t *testing.T) {
		kill()
		awaitAdvertised(t, b.through, reports.GVR, "v1", false)
		harness.Must(t, reports.Unregister(ctx))
		b.awaitUpstreamsDiscovery(t)
		harness.Eventually(t, "its schema to go", func() error {
			if strings.Contains(string(get(t, b.through, "/openapi/v2").Body), reports.DefinitionName()) {
				return errors.New("it is still there")
			}
			return nil
		})
	})
}

// render has Helm render, against a cluster, a chart that tests .Capabilities.
func render(t *testing.T, config *rest.Config) string {
	t.Helper()
	chart := t.TempDir()
	harness.Must(t, os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	for name, content := range map[string]string{
		"Chart.yaml": "{apiVersion: v2, name: capabilities, version: 1.0.0}",
		"templates/map.yaml": `apiVersion: v1
kind: ConfigMap
metadata: {name: capabilities}
data:
  reports: "{{ .Capabilities.APIVersions.Has "reports.example.com/v1/Report" }}"
`,
	} {
		harness.Must(t, os.WriteFile(filepath.Join(chart, name), []byte(content), 0o600))
	}
	output, err := harness.Helm(t.Context(), config, "template", "--validate", "release", chart)
	harness.Must(t, err)
	return output.Stdout
}
