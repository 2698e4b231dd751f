package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/harness"
)

type client struct {
	name string
	// run returns a line that shows what the client achieved.
	run func(context.Context, *rest.Config) (string, error)
}

func installClients(ctx context.Context) error {
	_, kubectlErr := harness.ProgramKubectl.Path(ctx)
	_, helmErr := harness.ProgramHelm.Path(ctx)
	if err := errors.Join(kubectlErr, helmErr); err != nil {
		return err
	}
	_, err := harness.ArgoBinary()
	return err
}

// runClients prints each client's outcome, and fails unless all work or all fail, as expected.
func runClients(ctx context.Context, config *rest.Config, shouldWork bool) error {
	for _, c := range []client{
		{"GET /openapi/v2", getSchema},
		{"Argo CD sync", syncWithArgo},
		{"helm install (List)", installWithHelm},
		{"kubectl explain", explainWithKubectl},
	} {
		achieved, err := c.run(ctx, config)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			fmt.Printf("       FAILS  %-20s %v\n", c.name, err)
		} else {
			fmt.Printf("       works  %-20s %s\n", c.name, achieved)
		}
		if (err == nil) != shouldWork {
			return fmt.Errorf("%s did not do what the demo is meant to show", c.name)
		}
	}
	return nil
}

func getSchema(ctx context.Context, config *rest.Config) (string, error) {
	reply, err := harness.Get(ctx, config, "/openapi/v2")
	if err == nil && reply.Status != http.StatusOK {
		err = fmt.Errorf("%d %s", reply.Status, http.StatusText(reply.Status))
	}
	return fmt.Sprintf("200 OK, %.1f MB", float64(len(reply.Body))/1e6), err
}

func widget(name string) string {
	return fmt.Sprintf(`{"apiVersion": "demo.example.com/v1", "kind": "Widget", "metadata": {"name": %q}, "spec": {"message": "hello"}}`, name)
}

func syncWithArgo(ctx context.Context, config *rest.Config) (string, error) {
	result, err := harness.ArgoSync(ctx, config, harness.ArgoSyncOptions{Manifests: widget("from-argo")})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s, watching %d kinds: %s", result.Sync.Phase, len(result.Watched), result.Sync.Resources[0].Message), nil
}

// Helm checks most objects against v3, and so needs v2 only for some charts, such as one with a List.
func installWithHelm(ctx context.Context, config *rest.Config) (string, error) {
	output, err := harness.HelmInstall(ctx, config, "demo", "apiVersion: v1\nkind: List\nitems: ["+widget("from-helm")+"]")
	return lineWith(output.Stdout, "STATUS"), clientError(output, err)
}

func explainWithKubectl(ctx context.Context, config *rest.Config) (string, error) {
	output, err := harness.Kubectl(ctx, config, "explain", "--output=plaintext-openapiv2", "widgets.spec.message")
	return lineWith(output.Stdout, "FIELD"), clientError(output, err)
}

// clientError prefers the client's own last words to its exit status.
func clientError(output harness.Output, err error) error {
	if said := strings.TrimSpace(output.Stderr); err != nil && said != "" {
		return errors.New(said[strings.LastIndex(said, "\n")+1:])
	}
	return err
}

func lineWith(text, word string) string {
	for line := range strings.Lines(text) {
		if strings.Contains(line, word) {
			return strings.Join(strings.Fields(line), " ")
		}
	}
	return ""
}
