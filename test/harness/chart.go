package harness

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
)

// HelmInstall installs a chart whose only template is the given text.
func HelmInstall(ctx context.Context, config *rest.Config, release, template string) (Output, error) {
	return HelmChart(ctx, config, template, "install", release)
}

// HelmChart runs Helm with args, followed by the path of a chart whose only template is the given text.
func HelmChart(ctx context.Context, config *rest.Config, template string, args ...string) (Output, error) {
	chart, err := newWorkspace("chart")
	if err != nil {
		return Output{}, err
	}
	defer os.RemoveAll(chart.dir)
	err = os.Mkdir(chart.path("templates"), 0o755)
	chart.file("Chart.yaml", []byte("apiVersion: v2\nname: test\nversion: 0.1.0\n"))
	chart.file(filepath.Join("templates", "all.yaml"), []byte(template))
	if err := errors.Join(err, chart.err); err != nil {
		return Output{}, err
	}
	return Helm(ctx, config, append(args, chart.dir)...)
}
