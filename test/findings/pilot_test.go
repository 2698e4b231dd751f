package findings

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/test/backend"
	fleetbed "breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

func status(t *testing.T, front *harness.Breakwater, args ...string) harness.Output {
	t.Helper()
	binary, err := harness.BreakwaterBinary()
	harness.Must(t, err)
	output, _ := harness.RunClient(t.Context(), nil, binary, append([]string{"status", "--findings", "--metrics-url=" + front.MetricsURL}, args...)...)
	return output
}

func findingsOf(t *testing.T, front *harness.Breakwater) (result examination) {
	t.Helper()
	output := status(t, front, "--output=json")
	if err := json.Unmarshal([]byte(output.Stdout), &result.Document); err != nil || output.ExitCode != min(result.Count(diagnose.Error), 1) {
		t.Fatalf("status --findings exited %d: %s%s", output.ExitCode, output.Stderr, output.Stdout)
	}
	return result
}

func TestClustersThatAreNotConnectedAreExamined(t *testing.T) {
	f := sharedFleet.Join(t)
	ctx := t.Context()
	const namespace = "pilot"
	f.hub.installArgoCD(t, namespace, "- kinds: [CSIDriver]")
	account, err := f.hub.BreakwaterAccount(ctx)
	harness.Must(t, errors.Join(err, fleetbed.GrantIn(ctx, f.hub.Cluster, account, namespace, harness.Rule("", "secrets", "list", "watch"), harness.Rule("", "configmaps", "get"))))

	var mu sync.Mutex
	failing, failed := true, 0
	link := harness.NewLink(t, f.remote.Cluster, func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
		wholeSecrets := strings.HasSuffix(r.URL.Path, "/secrets") && !strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata")
		if r.Method != http.MethodGet || wholeSecrets || strings.HasSuffix(r.URL.Path, "/csidrivers") {
			t.Errorf("the survey must write nothing, read no Secret's data, and list nothing that Argo CD excludes: %s %s", r.Method, r.URL)
		}
		mu.Lock()
		fail := failing && strings.HasSuffix(r.URL.Path, "/cronjobs")
		if fail {
			failed++
		}
		mu.Unlock()
		if fail {
			http.Error(w, "the storage is out of order", http.StatusInternalServerError)
			return
		}
		upstream.ServeHTTP(w, r)
	})
	f.hub.addCluster(t, namespace, "direct", link.Config(f.remote.Admin))
	plugin := f.remote.Config(harness.User{})
	plugin.ExecProvider = &clientcmdapi.ExecConfig{Command: "false", APIVersion: "client.authentication.k8s.io/v1beta1"}
	f.hub.addCluster(t, namespace, "plugin", plugin)
	front := fleetbed.New(t, f.hub.Cluster, harness.BreakwaterOptions{Flags: []string{"--argocd-namespace=" + namespace, "--examine-interval=2s"}})

	const name = "unlistable-resource.v1.batch"
	metricIs := func(want float64) {
		t.Helper()
		harness.Eventually(t, "the metric to follow", func() error {
			metrics, err := front.Metrics(ctx)
			got := metrics.Sum("breakwater_findings", "cluster=direct", "rule=unlistable-resource", "severity=error")
			if got != want || metrics.Sum("breakwater_rule_unchecked", "cluster=plugin") != 1 {
				return errors.Join(err, fmt.Errorf("it is %v, not %v", got, want))
			}
			return nil
		})
	}
	metricIs(1)
	harness.Eventually(t, "both clusters to be examined", func() error {
		result := findingsOf(t, front.Breakwater)
		return holds(clustersWith(result, name)+clustersWith(result, inBoth), "[direct][direct in-cluster]")
	})
	harness.Must(t, holds(status(t, front.Breakwater).Stdout, "the storage is out of order", "kubectl --context=direct get cronjobs", "not examined: its Secret gets a token from a command"))
	if row, err := front.Cluster(ctx, "direct"); err != nil || row.Routed || row.State != "idle" || row.WorstFinding == nil {
		t.Errorf("status must show the finding of a cluster that Breakwater does not serve: %+v, %v", row, err)
	}

	mu.Lock()
	if failing = false; failed == 0 {
		t.Error("no list failed")
	}
	mu.Unlock()
	metricIs(0)
	harness.Must(t, f.hub.Client.CoreV1().Secrets(namespace).Delete(ctx, "direct", metav1.DeleteOptions{}))
	harness.Eventually(t, "the findings to go with their cluster", func() error {
		return holds(clustersWith(findingsOf(t, front.Breakwater), inBoth), "[in-cluster]")
	})
}

// These faults leave the API server's /openapi/v2 usable, and show only in v3 or in one kind.
func TestStatusAndDoctorAgreeOnSchemas(t *testing.T) {
	b := inTurn(t)
	isFault := map[backend.SchemaFault]bool{backend.NullItems: true, backend.EmptyDocument: true, backend.RedefinedBuiltIn: true, backend.ExtraField: false}
	for fault := range isFault {
		b.register(t, backend.Options{Group: string(fault) + ".example.com", SchemaFault: fault})
	}
	harness.Eventually(t, "both to blame the same APIs", func() (disagreement error) {
		byDoctor, byServer := b.examine(t), findingsOf(t, b.front)
		for fault, want := range isFault {
			name := "invalid-openapi.v1." + string(fault) + ".example.com"
			doctors, inDoctor := byDoctor.find(name)
			servers, inServer := byServer.find(name)
			if inDoctor != want || inServer != want || doctors.Severity != servers.Severity {
				disagreement = errors.Join(disagreement, fmt.Errorf("%s: doctor has %+v, and the server %+v", fault, doctors, servers))
			}
		}
		return disagreement
	})
}

func TestTheLeanSchemasSavingIsCounted(t *testing.T) {
	b := inTurn(t)
	saved := func() float64 {
		metrics, err := b.front.Metrics(t.Context())
		harness.Must(t, err)
		return metrics.Sum("breakwater_schema_bytes_saved_total")
	}
	sizeFor := func(program string) float64 {
		config := b.front.Config(b.Admin)
		config.UserAgent = program
		reply, err := harness.Get(t.Context(), config, "/openapi/v2", "Accept", harness.AcceptV2Protobuf)
		harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))
		return float64(len(reply.Body))
	}
	// The document may still be changing after another test.
	harness.Eventually(t, "the counter to grow by the difference", func() error {
		before := saved()
		want := sizeFor("kubectl") - sizeFor("argocd-application-controller")
		if got := saved() - before; want < 1<<20 || math.Abs(got-want) > 1000 {
			return fmt.Errorf("it grew by %v, not %v", got, want)
		}
		return nil
	})
}
