package findings

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/test/harness"
)

// relay stands between doctor and the API server. It passes a request on unless
// intercept answers it.
func (b *bed) relay(t *testing.T, intercept func(http.ResponseWriter, *http.Request) bool) *rest.Config {
	target, err := url.Parse(b.URL)
	harness.Must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(b.admin))
	harness.Must(t, err)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return &rest.Config{Host: server.URL, BearerToken: b.Admin.Token, TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
}

func (b *bed) testHealthy(t *testing.T) {
	var mu sync.Mutex
	var secretLists int
	config := b.relay(t, func(_ http.ResponseWriter, r *http.Request) bool {
		mu.Lock()
		defer mu.Unlock()
		if r.Method != http.MethodGet {
			t.Errorf("doctor is not read-only: %s %s", r.Method, r.URL)
		}
		if strings.Contains(r.URL.Path, "/secrets") {
			secretLists++
			if first, _, _ := strings.Cut(r.Header.Get("Accept"), ","); !strings.Contains(first, "as=PartialObjectMetadataList") {
				t.Errorf("doctor asks for whole Secrets: %s", first)
			}
		}
		return false
	})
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
		case "heavy-crds", "conversion-webhook-down":
			want = diagnose.Passed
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
	config := b.relay(t, func(w http.ResponseWriter, r *http.Request) bool {
		switch r.URL.Path {
		case "/openapi/v2":
			<-r.Context().Done()
		case "/apis", "/api":
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			return false
		}
		return true
	})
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
		{b.admin, "-f none.yaml", "none.yaml"},
		{b.admin, "drift one", "two renders"},
	} {
		output := doctor(t, c.config, strings.Fields(c.args)...)
		if err := holds(output.Stderr, c.message); err != nil || output.ExitCode != 2 || output.Stdout != "" {
			t.Errorf("doctor %s: exit %d, stdout %q, %v", c.args, output.ExitCode, output.Stdout, err)
		}
	}
}
