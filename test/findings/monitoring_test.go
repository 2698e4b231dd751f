package findings

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/test/harness"
)

const (
	alertsFile    = "../../manifests/chart/files/alerts.yaml"
	dashboardFile = "../../manifests/chart/files/dashboard.json"
	manualFile    = "../../docs/monitoring.md"
)

func promtool(t *testing.T, args ...string) error {
	path, err := harness.ProgramPromtool.Path(t.Context())
	harness.Must(t, err)
	if output, err := harness.Run(harness.Command(t.Context(), path, args...)); err != nil {
		return fmt.Errorf("%w\n%s", err, output.Stdout)
	}
	return nil
}

func TestAlerts(t *testing.T) {
	t.Parallel()
	const tests = "testdata/alerts_test.yaml"
	harness.Must(t, promtool(t, "check", "rules", alertsFile))
	harness.Must(t, promtool(t, "test", "rules", tests))
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, alertsFile), -1) {
		if !strings.Contains(read(t, tests), `alertname="`+alert[1]+`"`) || !strings.Contains(read(t, manualFile), "`"+alert[1]+"`") {
			t.Errorf("%s lacks a test that fires it, or a line in the manual", alert[1])
		}
	}
}

// requireResults has Prometheus run each query on the series of a real scrape,
// and fails if one comes back empty.
func requireResults(t *testing.T, scrape string, queries []string) error {
	var file strings.Builder
	file.WriteString("tests:\n- interval: 1m\n  input_series:\n")
	for _, sample := range regexp.MustCompile(`(?m)^(\w+)(?:\{(.*)\})? \S+$`).FindAllStringSubmatch(scrape, -1) {
		fmt.Fprintf(&file, "  - {series: %q, values: 1+1x10}\n", sample[1]+`{job="breakwater",instance="a",`+sample[2]+"}")
	}
	file.WriteString("  promql_expr_test:\n")
	for _, query := range queries {
		fmt.Fprintf(&file, "  - {expr: %q, eval_time: 10m, exp_samples: [{labels: '{}', value: 1}]}\n", "count("+query+") > bool 0")
	}
	return promtool(t, "test", "rules", write(t, t.TempDir(), "queries.yaml", file.String()))
}

// dashboardQueries returns the queries of the fleet's row, or those before it.
func dashboardQueries(t *testing.T, fleet bool) []string {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	harness.Must(t, json.Unmarshal([]byte(read(t, dashboardFile)), &dashboard))
	variables := strings.NewReplacer("$job", "breakwater", "$instance", ".*", "$__rate_interval", "5m", "$__range", "5m")
	var queries []string
	inFleetRow := false
	for _, panel := range dashboard.Panels {
		if inFleetRow = inFleetRow || panel.Title == "Fleet"; inFleetRow != fleet {
			continue
		}
		for _, target := range panel.Targets {
			query := variables.Replace(target.Expr)
			// A legend's label must be in the result too.
			if label := regexp.MustCompile(`\{\{(\w+)\}\}`).FindStringSubmatch(target.LegendFormat); label != nil {
				query = fmt.Sprintf(`(%s) unless on (%s) vector(1)`, query, label[1])
			}
			queries = append(queries, query)
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

// requireMonitoring runs the queries of the alerts and the dashboard on a server's metrics: those for a fleet, or the others.
func requireMonitoring(t *testing.T, front *harness.Breakwater, fleet bool) {
	reply, err := harness.Get(t.Context(), &rest.Config{Host: front.MetricsURL}, "/metrics")
	harness.Must(t, err)
	scrape := string(reply.Body)

	var rules struct {
		Groups []struct{ Rules []struct{ Expr string } }
	}
	harness.Must(t, yaml.Unmarshal([]byte(read(t, alertsFile)), &rules))
	queries := dashboardQueries(t, fleet)
	for _, rule := range rules.Groups[0].Rules {
		if strings.Contains(rule.Expr, "breakwater_cluster_") == fleet {
			queries = append(queries, regexp.MustCompile(`breakwater_\w+(\{[^}]*\})?`).FindAllString(rule.Expr, -1)...)
		}
	}
	harness.Must(t, requireResults(t, scrape, queries))
	if requireResults(t, scrape, []string{`(sum by (none) (breakwater_findings)) unless on (none) vector(1)`}) == nil {
		t.Error("a query on a label that does not exist passed")
	}

	manual := read(t, manualFile)
	for _, metric := range regexp.MustCompile(`# TYPE (breakwater_\w+)`).FindAllStringSubmatch(scrape, -1) {
		if !strings.Contains(manual, "`"+metric[1]+"`") {
			t.Errorf("docs/monitoring.md lacks %s", metric[1])
		}
	}
}

func (b *bed) testMonitoring(t *testing.T) {
	// Some series appear only with the first request that they count.
	for _, path := range []string{"/apis", "/openapi/v2", "/api/v1/namespaces"} {
		harness.Must(t, b.asArgoCD(t.Context(), b.Admin, path))
	}
	requireMonitoring(t, b.front, false)
}
