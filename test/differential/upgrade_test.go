package differential

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"breakwater.dev/breakwater/test/harness"
)

func TestPromise8InMidUpgrade(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	const older, newer = harness.Previous, harness.Newest
	upgrade := harness.NewUpgrade(t)
	account, err := upgrade.BreakwaterAccount(ctx)
	harness.Must(t, err)
	agent := upgrade.Shared(upgrade.Admin)

	const newKind = "/apis/resource.k8s.io/v1/deviceclasses"
	onNewer := upgrade.Config(upgrade.Admin)
	onNewer.Host = upgrade.NewURL
	harness.Must(t, errors.Join(
		awaitReply(ctx, onNewer, newKind, http.StatusOK, ""),
		awaitReply(ctx, upgrade.Config(upgrade.Admin), newKind, http.StatusNotFound, ""),
	))

	// A direct client stays with one server, whichever it meets. The older one offers it less.
	workload := Workload{Namespace: "default"}
	var direct Results
	for _, version := range []harness.Version{newer, older} {
		upgrade.Route(version)
		harness.Eventually(t, "every client to succeed directly on "+string(version), func() error {
			direct = Run(ctx, agent, workload)
			if failed := direct.Failed(); len(failed) > 0 {
				return fmt.Errorf("these fail: %q: %s", failed, direct[failed[0]].Error)
			}
			return nil
		})
	}

	// A replica opens its own connections as it starts, and those for its callers later.
	workload.ArgoTries = 2
	for _, own := range []harness.Version{newer, older} {
		for _, callers := range [][]harness.Version{{older}, {newer}, {older, newer}, {newer, older}} {
			t.Run(fmt.Sprintf("a replica on %s with callers on %s", own, callers), func(t *testing.T) {
				upgrade.Route(own)
				replica := harness.NewBreakwater(t, nil, harness.BreakwaterOptions{Upstream: upgrade.Shared(account)})
				upgrade.Route(callers...)
				for _, regression := range Regressions(direct, Run(t.Context(), replica.Config(upgrade.Admin), workload)) {
					t.Error(regression)
				}
			})
		}
	}
}
