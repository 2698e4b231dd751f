package findings

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/test/harness"
)

func (b *bed) testHealthy(t *testing.T) {
	var mu sync.Mutex
	var secretLists int
	config := harness.NewLink(t, b.Cluster, func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
		defer upstream.ServeHTTP(w, r)
		mu.Lock()
		defer mu.Unlock()
		if r.Method != http.MethodGet {
			t.Errorf("doctor is not read-only: %s %s", r.Method, r.URL)
		}
		if strings.Contains(r.URL.Path, "/secrets") {
			secretLists++
			if first, _, _ := strings.Cut(r.Header.Get("Accept"), ","); !strings.Contains(first, "as=PartialObjectMetadata") {
				t.Errorf("doctor asks for whole Secrets: %s", first)
			}
		}
	}).Config(b.Admin)
	harness.Eventually(t, "every rule to pass", func() error {
		for _, check := range examine(t, config, "--timeout=3m").Checks {
			if check.Status != diagnose.Passed && check.Rule != "unstable-render" {
				return fmt.Errorf("%+v", check)
			}
		}
		return nil
	})
	mu.Lock()
	if secretLists == 0 {
		t.Error("doctor never looked at Secrets")
	}
	mu.Unlock()
	harness.Eventually(t, "the server to have no finding and no gap", func() error {
		findings, err := b.served(t.Context())
		if len(findings) > 0 {
			return fmt.Errorf("it has %+v", findings)
		}
		return err
	})
}

func (b *bed) testPartialRights(t *testing.T) {
	user, err := b.NewUser(t.Context(), "crd-reader", harness.Rule("apiextensions.k8s.io", "customresourcedefinitions", "list"))
	harness.Must(t, err)
	result := examine(t, b.Config(user), "--timeout=3m")
	for _, check := range result.Checks {
		want := diagnose.NotChecked
		switch check.Rule {
		case "heavy-crds", "conversion-webhook-down", "stuck-crd", "unlistable-resource", "unwatchable-resource":
			want = diagnose.Passed
		case "forbidden-resource":
			want = diagnose.Found
		case "unstable-render":
			want = diagnose.Skipped
		}
		if check.Status != want {
			t.Errorf("want %s, got %+v", want, check)
		}
	}
	harness.Must(t, holds(strings.Join(result.check("kept-hook").Gaps, "\n"), "secrets is forbidden"))
}

func (b *bed) testTimeout(t *testing.T) {
	config := harness.NewLink(t, b.Cluster, func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
		switch r.URL.Path {
		case "/openapi/v2":
			<-r.Context().Done()
		case "/apis", "/api":
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			upstream.ServeHTTP(w, r)
		}
	}).Config(b.Admin)
	// A loaded machine may need longer for the checks that are meant to finish.
	timeout := 3 * time.Second
	harness.Eventually(t, "a partial report", func() error {
		timeout *= 2
		result := examine(t, config, "--timeout="+timeout.String())
		for _, rule := range []string{"invalid-openapi", "frozen-openapi"} {
			if check := result.check(rule); check.Status != diagnose.NotChecked || !slices.ContainsFunc(check.Gaps, func(gap string) bool { return strings.HasSuffix(gap, "timed out") }) {
				t.Fatalf("while /openapi/v2 hangs: %+v", check)
			}
		}
		if check := result.check("unlistable-resource"); check.Status != diagnose.NotChecked {
			t.Fatalf("while discovery fails: %+v", check)
		}
		for _, rule := range []string{"shadowed-crd", "webhook-certificate", "kept-hook"} {
			if check := result.check(rule); check.Status != diagnose.Passed {
				return fmt.Errorf("%+v", check)
			}
		}
		return nil
	})
}

func (b *bed) testCannotRun(t *testing.T) {
	for _, c := range []struct {
		config  *rest.Config
		args    string
		message string
	}{
		{nil, "", "cannot reach"},
		{b.Config(harness.User{Token: "wrong"}), "", "rejects the kubeconfig's credentials"},
		{b.Config(harness.User{Token: b.Nobody.Token}), "--context=none", `"none"`},
		{b.admin, "--output=xml", "must be text, json or yaml"},
		{b.admin, "--offline", "add -f"},
		{b.admin, "--as-group=agents", "needs --as"},
		{b.Config(b.Nobody), "--as=admin", "does not let you act as that account"},
		{b.admin, "--all-contexts --context=test", "goes with neither"},
		{b.admin, "--argocd-namespace=none", "no Secret in the namespace none"},
		{b.admin, "-f none.yaml", "none.yaml"},
		{b.admin, "drift one", "two renders"},
	} {
		output := doctor(t, c.config, strings.Fields(c.args)...)
		if err := holds(output.Stderr, c.message); err != nil || output.ExitCode != 2 || output.Stdout != "" {
			t.Errorf("doctor %s: exit %d, stdout %q, %v", c.args, output.ExitCode, output.Stdout, err)
		}
	}
}
