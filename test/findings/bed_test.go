// Package findings tests each rule on its real fault, through both doctor and a
// running server's extension API.
package findings

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/apiserver/v1alpha1"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/test/harness"
)

// bed is a control plane with Breakwater registered as an APIService.
type bed struct {
	*harness.Cluster
	admin *rest.Config
	front *harness.Breakwater
	// api reaches the extension API's own port.
	api *harness.Port
	// authorizer is the account in --authorization-kubeconfig.
	authorizer harness.User
	// turn is held by a test that needs the bed to itself.
	turn sync.Mutex

	// A run of doctor takes seconds, so concurrent tests share each one.
	mu      sync.Mutex
	started time.Time
	last    examination
}

// examination is the outcome of one run of doctor.
type examination struct {
	report.Document
	exitCode int
}

func doctor(t *testing.T, config *rest.Config, args ...string) harness.Output {
	t.Helper()
	binary, err := harness.BreakwaterBinary()
	harness.Must(t, err)
	output, _ := harness.RunClient(t.Context(), config, binary, append([]string{"doctor"}, args...)...)
	if strings.Contains(output.Stderr, "DATA RACE") || strings.Contains(output.Stderr, "panic:") {
		t.Fatal(output.Stderr)
	}
	return output
}

func examine(t *testing.T, config *rest.Config, args ...string) examination {
	t.Helper()
	output := doctor(t, config, append(args, "--output=json")...)
	result := examination{exitCode: output.ExitCode}
	if err := json.Unmarshal([]byte(output.Stdout), &result.Document); err != nil {
		t.Fatalf("doctor exited %d with no report: %s", output.ExitCode, output.Stderr)
	}
	if want := min(result.Count(diagnose.Error), 1); output.ExitCode != want {
		t.Fatalf("doctor exited %d with %d error findings: %s", output.ExitCode, result.Count(diagnose.Error), output.Stderr)
	}
	return result
}

func (e examination) find(name string) (diagnose.Finding, bool) {
	i := slices.IndexFunc(e.Findings, func(f diagnose.Finding) bool { return f.Name == name })
	if i < 0 {
		return diagnose.Finding{}, false
	}
	return e.Findings[i], true
}

func (e examination) check(rule string) diagnose.Check {
	return e.Checks[slices.IndexFunc(e.Checks, func(c diagnose.Check) bool { return c.Rule == rule })]
}

// examine returns a run of doctor that started after the call.
func (b *bed) examine(t *testing.T) examination {
	t.Helper()
	asked := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.started.Before(asked) {
		started := time.Now()
		b.last, b.started = examine(t, b.admin, "--timeout=3m"), started
	}
	return b.last
}

// served returns the running server's findings, read through the API server.
func (b *bed) served(ctx context.Context) (map[string]v1alpha1.Finding, error) {
	reply, err := harness.Get(ctx, b.admin, "/apis/breakwater.dev/v1alpha1/findings")
	if err != nil {
		return nil, err
	}
	var list v1alpha1.FindingList
	if err := errors.Join(reply.Expect(200), json.Unmarshal(reply.Body, &list)); err != nil {
		return nil, err
	}
	findings := map[string]v1alpha1.Finding{}
	for _, finding := range list.Items {
		findings[finding.Name] = finding
	}
	return findings, nil
}

// doctorFinds waits for a finding of a severity whose evidence holds each text.
func (b *bed) doctorFinds(t *testing.T, name string, severity diagnose.Severity, evidence ...string) (finding diagnose.Finding) {
	t.Helper()
	harness.Eventually(t, "doctor to find "+name, func() error {
		result := b.examine(t)
		var found bool
		if finding, found = result.find(name); !found || finding.Severity != severity {
			return fmt.Errorf("its report is %+v", result.Report)
		}
		return holds(strings.Join(finding.Evidence, "\n"), evidence...)
	})
	return finding
}

func (b *bed) serverFinds(t *testing.T, name string, evidence ...string) {
	t.Helper()
	harness.Eventually(t, "the server to find "+name, func() error {
		findings, err := b.served(t.Context())
		if _, found := findings[name]; !found {
			return fmt.Errorf("it has %v (%w)", findings, err)
		}
		return holds(strings.Join(findings[name].Evidence, "\n"), evidence...)
	})
}

// finds is doctorFinds, and waits for the server to have the finding too.
func (b *bed) finds(t *testing.T, name string, severity diagnose.Severity, evidence ...string) diagnose.Finding {
	t.Helper()
	finding := b.doctorFinds(t, name, severity, evidence...)
	b.serverFinds(t, name)
	return finding
}

func (b *bed) doctorQuiet(t *testing.T, names ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("doctor to be quiet on ", names), func() error {
		result := b.examine(t)
		for _, name := range names {
			if finding, found := result.find(name); found {
				return fmt.Errorf("it finds %+v", finding)
			}
			// Silence counts only from a rule that read its inputs. Other tests'
			// webhooks may be undecided meanwhile.
			rule, _, _ := strings.Cut(name, ".")
			for _, gap := range result.check(rule).Gaps {
				if !strings.Contains(gap, "WebhookConfiguration ") {
					return errors.New(gap)
				}
			}
		}
		return nil
	})
}

// quiet waits until neither doctor nor the server has any of the findings.
func (b *bed) quiet(t *testing.T, names ...string) {
	t.Helper()
	b.doctorQuiet(t, names...)
	harness.Eventually(t, fmt.Sprint("the server to be quiet on ", names), func() error {
		findings, err := b.served(t.Context())
		for _, name := range names {
			if finding, found := findings[name]; found {
				return fmt.Errorf("it finds %+v", finding)
			}
		}
		return err
	})
}

// asArgoCD sends a request through the front as Argo CD's controller would.
func (b *bed) asArgoCD(ctx context.Context, user harness.User, path string) error {
	config := b.front.Config(user)
	config.UserAgent = "argocd-application-controller/v3.0.0"
	reply, err := harness.Get(ctx, config, path)
	if err != nil {
		return err
	}
	return reply.Expect(200)
}

// shell runs a script as a user would paste it, in dir.
func (b *bed) shell(t *testing.T, dir, script string) (harness.Output, error) {
	t.Helper()
	kubectl, err := harness.ProgramKubectl.Path(t.Context())
	harness.Must(t, err)
	return harness.RunClient(t.Context(), b.admin, "/bin/sh", "-c", `PATH="$1:$PATH"; cd "$2" && eval "$3"`, "sh", filepath.Dir(kubectl), dir, script)
}

// paste runs every command of a remedy, in dir.
func (b *bed) paste(t *testing.T, dir string, finding diagnose.Finding) {
	t.Helper()
	ran := 0
	for _, step := range finding.Remedy {
		if step.Command != "" {
			ran++
			if _, err := b.shell(t, dir, step.Command); err != nil {
				t.Fatalf("%s: %v", step.Command, err)
			}
		}
	}
	if ran == 0 {
		t.Fatalf("%s has no command in its remedy", finding.Name)
	}
}

// parse reads an object from YAML with fmt's verbs in it.
func parse[T any](t testing.TB, format string, args ...any) *T {
	t.Helper()
	object := new(T)
	harness.Must(t, yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), object))
	return object
}

func created[T any](_ T, err error) error { return err }

func holds(text string, wanted ...string) error {
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			return fmt.Errorf("%q is not in:\n%s", want, text)
		}
	}
	return nil
}

// failsWith waits until an action fails with a text, which proves that a fault fired.
func failsWith(t *testing.T, text string, action func() error) {
	t.Helper()
	harness.Eventually(t, "a failure with "+text, func() error { return holds(fmt.Sprint(action()), text) })
}

// get reads a path directly from the API server, and fails unless it answers 200.
func (b *bed) get(ctx context.Context, path string, headers ...string) error {
	reply, err := harness.Get(ctx, b.admin, path, headers...)
	if err != nil {
		return err
	}
	return reply.Expect(200)
}
