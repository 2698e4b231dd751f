package adopt_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/harness"
)

func execArgs(cacheDir string, command ...string) []string {
	return append([]string{"exec", "--cache-dir=" + cacheDir, "--"}, command...)
}

func TestExecRunsHelmWithAClientCertificate(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	user, err := c.CertificateUser("laptop", "system:masters")
	harness.Must(t, err)
	// Helm validates a List against /openapi/v2.
	const list = "{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: ConfigMap, metadata: {name: app}}]}"
	chart := filepath.Dir(writeFile(t, "Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}"))
	harness.Must(t, os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	harness.Must(t, os.WriteFile(filepath.Join(chart, "templates", "app.yaml"), []byte(list), 0o600))
	upgrade := []string{"upgrade", "--install", "app", chart, "--namespace=helm", "--create-namespace"}
	_, err = harness.Helm(t.Context(), c.Config(user), upgrade...)
	wantError(t, err, "unable to handle the request")

	cacheDir := t.TempDir()
	output, err := harness.RunClient(t.Context(), c.Config(user), binary(t), execArgs(cacheDir, append([]string{program(t, harness.ProgramHelm)}, upgrade...)...)...)
	harness.Must(t, err)
	wantText(t, output.Stdout, "STATUS: deployed")
	_, err = c.Client.CoreV1().ConfigMaps("helm").Get(t.Context(), "app", metav1.GetOptions{})
	harness.Must(t, err)

	kept := 0
	harness.Must(t, filepath.WalkDir(cacheDir, func(path string, file fs.DirEntry, err error) error {
		if err != nil || file.IsDir() {
			return err
		}
		kept++
		content, err := os.ReadFile(path)
		if strings.Contains(string(content), "PRIVATE KEY-----") {
			t.Errorf("%s holds a key", path)
		}
		return err
	}))
	if kept == 0 {
		t.Error("no snapshot was kept")
	}
}

func TestExecRemembersADeadAPIOrWarns(t *testing.T) {
	t.Parallel()
	ctx, cacheDir := t.Context(), t.TempDir()
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	reports := backend.New(t, cluster, backend.Options{Group: "reports.example.com"})
	harness.Must(t, errors.Join(reports.Register(ctx), reports.WaitAvailable(ctx, true)))
	run := func(cacheDir string, command ...string) harness.Output {
		output, err := harness.RunClient(ctx, cluster.Config(cluster.Admin), binary(t), execArgs(cacheDir, command...)...)
		harness.Must(t, err)
		return output
	}
	chart := filepath.Dir(writeFile(t, "Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}"))
	harness.Must(t, os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	harness.Must(t, os.WriteFile(filepath.Join(chart, "templates", "NOTES.txt"), []byte(`has={{ .Capabilities.APIVersions.Has "reports.example.com/v1/Report" }}`), 0o600))
	render := []string{program(t, harness.ProgramHelm), "install", "app", chart, "--dry-run=server"}
	harness.Eventually(t, "the kind to be in discovery", func() error {
		if output := run(cacheDir, render...); !strings.Contains(output.Stdout, "has=true") {
			return errors.New(output.Stdout)
		}
		return nil
	})

	reports.Stop()
	harness.Eventually(t, "the API to be marked Stale", func() error {
		reply, err := harness.Get(ctx, cluster.Config(cluster.Admin), "/apis", "Accept", harness.AcceptAggregatedDiscovery)
		if err == nil && !strings.Contains(string(reply.Body), `"Stale"`) {
			return errors.Join(errors.New("it is current"), reports.Nudge(ctx))
		}
		return err
	})
	const warning = "reports.example.com/v1 is down"
	// The second run has only what the first saved of the earlier snapshot.
	for range 2 {
		output := run(cacheDir, render...)
		if wantText(t, output.Stdout, "has=true"); strings.Contains(output.Stderr, warning) {
			t.Errorf("it warns of an API that it remembers: %s", output.Stderr)
		}
	}
	output := run(t.TempDir(), render...)
	wantText(t, output.Stdout+output.Stderr, "has=false", warning)
}

func TestExecForAUserWhoMayNotListCRDs(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	crd := c.reports.CRD()
	crd.Spec.Group, crd.Name = "plain.example.com", "reports.plain.example.com"
	harness.Must(t, c.InstallCRDs(t.Context(), crd))
	config := c.Config(harness.User{})
	config.ExecProvider = &clientcmdapi.ExecConfig{
		APIVersion:      "client.authentication.k8s.io/v1",
		InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command: writeFile(t, "plugin", fmt.Sprintf(`#!/bin/sh
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": %q}}'`, c.Nobody.Token)),
	}
	harness.Eventually(t, "upstream's v3 to have the CRD", func() error {
		reply, err := harness.Get(t.Context(), c.Config(c.Nobody), "/openapi/v3/apis/plain.example.com/v1")
		return errors.Join(err, reply.Expect(http.StatusOK))
	})

	const script = `"$0" explain reports.plain.example.com --output=plaintext-openapiv2 && "$0" auth whoami && "$0" get crds`
	output, err := harness.RunClient(t.Context(), config, binary(t), execArgs(t.TempDir(), "sh", "-c", script, program(t, harness.ProgramKubectl))...)
	wantError(t, err, `"nobody" cannot list resource "customresourcedefinitions"`)
	wantText(t, output.Stdout, "plain.example.com/v1", "FIELDS", "nobody")
}

func TestExecServesOnlyItsCommandAndPassesOnSignals(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	own := harness.NewKubeconfig(t, c.Config(c.Admin))
	kubectl := program(t, harness.ProgramKubectl)
	_, err := harness.Run(harness.Command(t.Context(), kubectl, "--kubeconfig="+own, "config", "set-context", "--current", "--namespace=kube-public"))
	harness.Must(t, err)

	// Like Helm rolling back, it needs the front after the signal.
	const script = `trap '"$0" get --raw /version && exit 7' TERM; echo "$KUBECONFIG" > "$1"; echo started; while :; do sleep 0.1; done`
	pathFile := filepath.Join(t.TempDir(), "path")
	process := &harness.Process{
		Path: binary(t), Args: execArgs(t.TempDir(), "sh", "-c", script, kubectl, pathFile),
		Env: []string{"KUBECONFIG=" + own}, LogPath: filepath.Join(t.TempDir(), "log"),
	}
	harness.Must(t, process.Launch())
	defer process.Kill()
	defer process.Signal(syscall.SIGHUP)
	waitForLog(t, process, "started")

	line, err := os.ReadFile(pathFile)
	harness.Must(t, err)
	kubeconfig := strings.TrimSpace(string(line))
	info, err := os.Stat(kubeconfig)
	harness.Must(t, err)
	loaded, err := clientcmd.LoadFromFile(kubeconfig)
	harness.Must(t, err)
	private, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	harness.Must(t, err)
	if info.Mode().Perm() != 0o600 || private.BearerToken == c.Admin.Token || loaded.Contexts[loaded.CurrentContext].Namespace != "kube-public" {
		t.Errorf("the kubeconfig has mode %v, the user's token, or another namespace", info.Mode())
	}
	for token, status := range map[string]int{private.BearerToken: http.StatusOK, "": http.StatusUnauthorized, c.Admin.Token: http.StatusUnauthorized} {
		config := rest.CopyConfig(private)
		config.BearerToken = token
		for _, path := range []string{"/api/v1/secrets", "/apis"} {
			reply, err := harness.Get(t.Context(), config, path)
			harness.Must(t, errors.Join(err, reply.Expect(status)))
		}
	}
	reply, err := harness.Get(t.Context(), private, "/api/v1/secrets", "Impersonate-User", "nobody")
	harness.Must(t, errors.Join(err, reply.Expect(http.StatusForbidden)))

	var exit *exec.ExitError
	if err := process.Stop(t.Context()); !errors.As(err, &exit) || exit.ExitCode() != 7 {
		t.Errorf("it ended with %v, want status 7:\n%s", err, process.Log())
	}
	if _, err := os.Stat(filepath.Dir(kubeconfig)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the kubeconfig's folder is still there: %v", err)
	}
}

func TestExecStatuses(t *testing.T) {
	t.Parallel()
	c, cacheDir := brokenCluster(t), t.TempDir()
	for _, test := range []struct {
		user    harness.User
		command []string
		status  int
		stderr  string
	}{
		{c.Admin, []string{"sh", "-c", "kill -KILL $$"}, 137, ""},
		{c.Admin, []string{"no-such-program"}, 127, "no-such-program"},
		{harness.User{Token: "expired"}, []string{"true"}, 125, "credentials"},
	} {
		output, _ := harness.RunClient(t.Context(), c.Config(test.user), binary(t), execArgs(cacheDir, test.command...)...)
		// component-base announces a build with the race detector.
		logged := strings.Count(output.Stderr, ".go:") > strings.Count(output.Stderr, "withrace.go:")
		if output.ExitCode != test.status || !strings.Contains(output.Stderr, test.stderr) || logged {
			t.Errorf("%q: status %d and %q, want %d, %q and no log line", test.command, output.ExitCode, output.Stderr, test.status, test.stderr)
		}
	}
}

func TestExecSendsEachClientWhereItWouldGoAlone(t *testing.T) {
	t.Parallel()
	c, cacheDir := brokenCluster(t), t.TempDir()
	helm, kubectl := program(t, harness.ProgramHelm), program(t, harness.ProgramKubectl)
	// Helm validates a List against /openapi/v2, so it installs only through a front.
	chart := filepath.Dir(writeFile(t, "Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}"))
	harness.Must(t, os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	harness.Must(t, os.WriteFile(filepath.Join(chart, "templates", "app.yaml"),
		[]byte("{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: ConfigMap, metadata: {name: app}}]}"), 0o600))
	variables := []string{
		"HELM_KUBEAPISERVER=" + c.URL, "HELM_KUBETOKEN=" + c.Admin.Token, "HELM_NAMESPACE=helm-variables",
		"HELM_KUBECAFILE=" + writeFile(t, "ca.crt", string(c.Authority.PEM)),
	}
	run := func(user *rest.Config, command ...string) (harness.Output, error) {
		return harness.RunClient(t.Context(), user, "env", slices.Concat(variables, command)...)
	}
	upgrade := []string{helm, "upgrade", "--install", "app", chart, "--create-namespace"}
	underExec := func(command ...string) []string {
		return append([]string{binary(t)}, execArgs(cacheDir, command...)...)
	}
	_, err := run(nil, upgrade...)
	wantError(t, err, "unable to handle the request")

	t.Log("With no kubeconfig, as in many CI jobs.")
	_, err = run(nil, underExec(upgrade...)...)
	harness.Must(t, err)

	t.Log("In a script, kubectl stays the kubeconfig's user.")
	output, err := run(c.Config(c.Nobody), underExec(slices.Concat([]string{"sh", "-c", `env && "$0" auth whoami && "$@"`, kubectl}, upgrade)...)...)
	harness.Must(t, err)
	wantText(t, output.Stdout, "nobody", "REVISION: 2")
	if strings.Contains(output.Stdout, c.Admin.Token) {
		t.Error("the command got Helm's token")
	}

	t.Log("A kubeconfig that no longer works costs only those who use it.")
	output, err = run(c.Config(harness.User{Token: "expired"}), underExec(slices.Concat([]string{"sh", "-c", `! "$0" auth whoami && "$@"`, kubectl}, upgrade)...)...)
	harness.Must(t, err)
	wantText(t, output.Stdout+output.Stderr, "REVISION: 3", "one cannot be reached")
}

func TestExecAndConnectUnderASickWildcardWebhook(t *testing.T) {
	t.Parallel()
	cluster, proxy := harness.NewCluster(t, harness.ClusterOptions{}), harness.NewPort(t)
	front := harness.NewBreakwater(t, cluster, harness.BreakwaterOptions{Flags: []string{"--proxy-port=" + proxy.String()}})
	hub := brokenCluster(t).Cluster
	argo := newArgoCD(t, hub, "argo-sick")
	argo.addCluster("sick", cluster.URL, argoCD{cluster: cluster}.directConfig())
	for _, sickness := range []backend.Sickness{backend.Dead, backend.Hanging} {
		cure := backend.NewSickWebhook(t, cluster, sickness)
		output, err := breakwater(t, cluster, execArgs(t.TempDir(), program(t, harness.ProgramKubectl), "explain", "configmap")...)
		harness.Must(t, err)
		if wantText(t, output.Stdout, "binaryData"); strings.Contains(output.Stderr, "without") {
			t.Errorf("it ran without the schema: %s", output.Stderr)
		}
		wantText(t, succeeds(t, hub, argo.command("connect", "--cluster=sick", "--dry-run",
			"--proxy-url=http://"+proxy.Address(), "--ca-file="+writeFile(t, "ca.crt", string(front.CA())))...), "credentials can read the schema")
		cure()
	}
}
