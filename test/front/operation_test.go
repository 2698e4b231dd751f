package front

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/renameio/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"

	"breakwater.dev/breakwater/test/harness"
)

func testMetricsPort(t *testing.T, b bed) {
	plain := &rest.Config{Host: b.front.MetricsURL}
	getOK(t, plain, "/livez")
	getOK(t, plain, "/readyz")
	harness.Must(t, get(t, plain, "/apis").Expect(http.StatusNotFound))

	const requests = "breakwater_forwarded_requests_total"
	before, err := b.front.Metrics(t.Context())
	harness.Must(t, err)
	getOK(t, b.through, objectPath)
	harness.Eventually(t, "the request to be counted", func() error {
		after, err := b.front.Metrics(t.Context())
		harness.Must(t, err)
		return expect(after.Sum(requests) > before.Sum(requests))
	})

	log := b.front.Log()
	if !strings.Contains(log, filepath.Join(b.front.CacheDir, "tls", "ca.crt")) {
		t.Error("the log does not say where the self-signed CA is")
	}
	if strings.Contains(log+string(getOK(t, plain, "/metrics").Body), b.cluster.Admin.Token) {
		t.Error("a caller's token is in the log or the metrics")
	}
}

func testStartUpErrors(t *testing.T, b bed) {
	binary, err := harness.BreakwaterBinary()
	harness.Must(t, err)
	account, err := b.cluster.BreakwaterAccount(t.Context())
	harness.Must(t, err)
	dir := t.TempDir()
	junk, missing := filepath.Join(dir, "junk"), filepath.Join(dir, "missing")
	harness.Must(t, os.WriteFile(junk, []byte("{not: [what it should be"), 0o600))
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	defer busy.Close()
	_, busyPort, _ := strings.Cut(busy.Addr().String(), ":")

	for name, test := range map[string]struct{ flags, says []string }{
		"missing kubeconfig": {[]string{"--kubeconfig=" + missing}, []string{"kubeconfig", missing}},
		"broken kubeconfig":  {[]string{"--kubeconfig=" + junk}, []string{"kubeconfig", junk}},
		"unknown context":    {[]string{"--context=elsewhere"}, []string{"context", "elsewhere"}},
		"broken certificate": {[]string{"--tls-cert-file=" + junk, "--tls-private-key-file=" + junk}, []string{junk}},
		"certificate alone":  {[]string{"--tls-cert-file=" + junk}, []string{"--tls-private-key-file"}},
		"port in use":        {[]string{"--secure-port=" + busyPort}, []string{"--secure-port", busyPort}},
		"metrics port taken": {[]string{"--metrics-port=" + busyPort}, []string{"--metrics-port", busyPort}},
		"port out of range":  {[]string{"--secure-port=70000"}, []string{"--secure-port", "70000"}},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
			defer cancel()
			args := []string{"serve", "--bind-address=127.0.0.1", "--secure-port=" + harness.NewPort(t).String(), "--cache-dir=" + t.TempDir()}
			output, _ := harness.RunClient(ctx, b.cluster.Config(account), binary, append(args, test.flags...)...)
			// Log lines at level info may come first.
			lines := slices.DeleteFunc(strings.Split(strings.TrimSpace(output.Stderr), "\n"), regexp.MustCompile(`^I\d{4} `).MatchString)
			if output.ExitCode <= 0 || len(lines) != 1 || slices.ContainsFunc(test.says, func(text string) bool { return !strings.Contains(lines[0], text) }) {
				t.Errorf("got exit status %d and:\n%s\nwant a failure and one line with %q", output.ExitCode, output.Stderr, test.says)
			}
		})
	}
}

// Trouble with Breakwater's own account is no reason to turn callers away.
func testStartUpAdvice(t *testing.T, shared bed) {
	for says, account := range map[string]harness.User{"credentials": {Token: "wrong"}, "customresourcedefinitions": shared.cluster.Nobody} {
		t.Run(says, func(t *testing.T) {
			b := newBed(t, shared.cluster, harness.BreakwaterOptions{Upstream: shared.cluster.Config(account), Live: true})
			harness.Eventually(t, "the advice", func() error { return expect(strings.Contains(b.front.Log(), says)) })
			for _, path := range append(documentPaths(), objectPath) {
				getOK(t, b.through, path)
			}
		})
	}
}

// This front serves a certificate from files, and its kubeconfig holds an all-powerful client certificate.
func testOwnCertificates(t *testing.T, shared bed) {
	powerful, err := shared.cluster.CertificateUser("breakwater-by-certificate", "system:masters")
	harness.Must(t, err)
	certFile, keyFile := filepath.Join(t.TempDir(), "tls.crt"), filepath.Join(t.TempDir(), "tls.key")
	issue := func() *harness.Authority {
		authority, err := harness.NewAuthority("front")
		harness.Must(t, err)
		pair, err := authority.Server()
		harness.Must(t, err)
		harness.Must(t, renameio.WriteFile(keyFile, pair.Key, 0o600))
		harness.Must(t, renameio.WriteFile(certFile, pair.Cert, 0o600))
		return authority
	}
	b := newBed(t, shared.cluster, harness.BreakwaterOptions{
		Upstream: shared.cluster.Config(powerful),
		Flags:    []string{"--tls-cert-file=" + certFile, "--tls-private-key-file=" + keyFile},
		CA:       issue().PEM,
	})

	b.run(t, "promise 2: callers get upstream's status", testCallers)
	t.Run("promise 2: upgrades carry no certificate either", func(t *testing.T) {
		target, err := url.Parse(b.front.URL + "/api/v1/namespaces/default/pods/any/exec?command=true&stdout=true")
		harness.Must(t, err)
		executor, err := remotecommand.NewSPDYExecutor(b.front.Config(harness.User{}), http.MethodPost, target)
		harness.Must(t, err)
		expectError(t, executor.StreamWithContext(t.Context(), remotecommand.StreamOptions{Stdout: io.Discard}), "system:anonymous")
	})
	t.Run("a new certificate is served with no restart", func(t *testing.T) {
		watcher, err := b.client.CoreV1().Namespaces().Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0", FieldSelector: "metadata.name=renewed"})
		harness.Must(t, err)
		defer watcher.Stop()
		renewed := issue()
		harness.Eventually(t, "the new certificate", func() error {
			connection, err := tls.Dial("tcp", strings.TrimPrefix(b.front.URL, "https://"), &tls.Config{RootCAs: renewed.Pool()})
			if err != nil {
				return err
			}
			return connection.Close()
		})
		harness.Must(t, b.cluster.EnsureNamespace(t.Context(), "renewed"))
		if event := next(t, watcher.ResultChan()); event.Type != watch.Added {
			t.Errorf("a watch from before the change got %v", event)
		}
	})
}
