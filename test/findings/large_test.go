package findings

import (
	"encoding/json"
	"flag"
	"testing"
	"time"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

var crdFolder = flag.String("crds", "", "a folder of CRDs for BenchmarkDoctor, in place of 839 generated ones")

// BenchmarkDoctor times doctor on a healthy cluster with many CRDs. The first run has a figure of its own:
// no client has used the cluster yet, so the API server must build its schema and start a cache for each kind.
func BenchmarkDoctor(b *testing.B) {
	crds := crdgen.Providers(1, 839)
	if *crdFolder != "" {
		var err error
		crds, err = harness.ReadCRDs(*crdFolder)
		harness.Must(b, err)
	}
	binary, err := harness.BreakwaterBinary()
	harness.Must(b, err)
	cluster := harness.NewCluster(b, harness.ClusterOptions{})
	harness.Must(b, cluster.InstallCRDs(b.Context(), crds...))
	run := func() time.Duration {
		started := time.Now()
		output, err := harness.RunClient(b.Context(), cluster.Config(cluster.Admin), binary, "doctor", "--output=json", "--timeout=5m")
		var document report.Document
		if json.Unmarshal([]byte(output.Stdout), &document) != nil || err != nil {
			b.Fatalf("%v: %+v", err, document.Findings)
		}
		for _, check := range document.Checks {
			if check.Status == diagnose.NotChecked {
				b.Errorf("%+v", check)
			}
		}
		return time.Since(started)
	}
	first := run()
	for b.Loop() {
		run()
	}
	b.ReportMetric(first.Seconds(), "s/first-run")
}
