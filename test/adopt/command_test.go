package adopt_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"breakwater.dev/breakwater/test/harness"
)

func TestKubectlPluginAndCompletion(t *testing.T) {
	t.Parallel()
	dir, kubectl := t.TempDir(), program(t, harness.ProgramKubectl)
	for _, name := range []string{"kubectl-breakwater", "kubectl_complete-breakwater"} {
		harness.Must(t, os.Symlink(binary(t), filepath.Join(dir, name)))
	}
	for want, args := range map[string][]string{
		"kubectl breakwater connect argocd [flags]": {kubectl, "breakwater", "connect", "argocd", "--help"},
		"disconnect":   {kubectl, "__complete", "breakwater", "dis"},
		"--dry-run":    {binary(t), "__complete", "connect", "argocd", "--dr"},
		"__breakwater": {binary(t), "completion", "bash"},
	} {
		output, err := harness.RunClient(t.Context(), nil, "env", append([]string{"PATH=" + dir}, args...)...)
		harness.Must(t, err)
		wantText(t, output.Stdout, want)
	}
}

func TestBadProxyAndCertificateFlagsGetOneLine(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	account, err := c.BreakwaterAccount(t.Context())
	harness.Must(t, err)
	spare := harness.NewPort(t).String()
	serve := []string{"serve", "--bind-address=127.0.0.1", "--secure-port=" + harness.NewPort(t).String(), "--cache-dir=" + t.TempDir()}
	for flags, want := range map[string]string{
		"--proxy-target=api.test":                                 "needs --proxy-port",
		"--proxy-target=https://api.test --proxy-port=" + spare:   "is not HOST or HOST:PORT",
		"--proxy-port=" + c.proxy.String():                        "choose another --proxy-port",
		"--tls-san=api.test:443":                                  "neither a host name nor an IP address",
		"--tls-cert-lifetime=1s":                                  "at least 30s",
		"--tls-cert-file=tls.crt --ca-secret=breakwater/ca":       "does not go with --ca-secret",
		"--ca-secret=breakwater-ca":                               "must be NAMESPACE/NAME",
		"--ca-secret=breakwater/other":                            "needs get and update",
		"--api-service=breakwater/breakwater:443":                 "needs --api-port",
		"--api-service=breakwater/breakwater --api-port=" + spare: "NAMESPACE/NAME:PORT",
	} {
		output, _ := harness.RunClient(t.Context(), c.Config(account), binary(t), append(serve, strings.Fields(flags)...)...)
		lines := strings.Split(strings.TrimSpace(output.Stderr), "\n")
		if last := lines[len(lines)-1]; output.ExitCode != 1 || !strings.HasPrefix(last, "breakwater: ") || !strings.Contains(last, want) {
			t.Errorf("%s: status %d and %q, want %q", flags, output.ExitCode, output.Stderr, want)
		}
	}
}
