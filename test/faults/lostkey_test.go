package faults

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"breakwater.dev/breakwater/test/harness"
)

// The API server's own informer of Secrets never syncs, so /readyz fails for good while the server serves.
func TestBreakwaterStartsBeforeAServerThatRestartedWithALostKey(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	account, err := cluster.BreakwaterAccount(ctx)
	harness.Must(t, err)
	_, err = cluster.StoreUnderLostKey(ctx)
	harness.Must(t, err)
	cluster.Kill()
	harness.Must(t, cluster.Launch())
	onlyInformersFail := func() error {
		readyz, err := harness.Get(ctx, cluster.Config(cluster.Admin), "/readyz")
		if report := string(readyz.Body); err == nil && (!strings.Contains(report, "[-]informer-sync") || strings.Count(report, "[-]") > 1) {
			return errors.New(report)
		}
		return err
	}
	harness.Eventually(t, "only informer-sync to fail", onlyInformersFail)

	b := withFront(t, cluster, harness.BreakwaterOptions{Upstream: cluster.Config(account)})
	for _, path := range []string{"/apis", "/openapi/v2"} {
		// Only the API server sets this header.
		if reply := get(t, b.through, path); reply.Header.Get("Audit-Id") != "" {
			t.Errorf("%s was forwarded", path)
		}
	}
	secrets, err := harness.Get(ctx, b.through, "/api/v1/secrets")
	harness.Must(t, errors.Join(err, secrets.Expect(http.StatusInternalServerError), onlyInformersFail()))
}
