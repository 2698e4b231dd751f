package main

import (
	"context"
	_ "embed"
	"errors"
	"os"
	"strings"
	"text/template"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
)

//go:embed nginx.conf.tmpl
var nginxTemplate string

type nginx struct {
	process *harness.Process
	port    *harness.Port
	target  measure.Target
}

// cache returns the nginx cache, which starts on first use.
func (b *bench) cache(ctx context.Context) (measure.Target, error) {
	if b.nginx != nil {
		return b.nginx.target, nil
	}
	path, err := harness.ProgramNginx.Path(ctx)
	if err != nil {
		return measure.Target{}, err
	}
	n := &nginx{}
	if n.port, err = harness.ReservePort(); err != nil {
		return measure.Target{}, err
	}
	n.process = &harness.Process{
		Path:    path,
		Args:    []string{"-e", "stderr", "-p", b.dir, "-c", b.path("nginx.conf")},
		LogPath: b.path("nginx.log"),
		Ready: func(ctx context.Context) error {
			_, err := fetchOnce(ctx, n.target, measure.JSON("/version"))
			return err
		},
	}
	config := b.cluster.Config(b.agent)
	config.Host = "https://" + n.port.Address()
	if n.target, err = measure.NewTarget(config); err == nil {
		err = b.configureNginx(n.port)
	}
	if err == nil {
		err = n.process.Start(ctx)
	}
	if err != nil {
		return measure.Target{}, errors.Join(err, n.stop())
	}
	b.nginx = n
	return n.target, nil
}

func (b *bench) configureNginx(port *harness.Port) error {
	var conf strings.Builder
	err := template.Must(template.New("nginx").Parse(nginxTemplate)).Execute(&conf, struct {
		Dir, Listen, Upstream string
		Root                  bool // Workers would otherwise give up root, and with it the private folder.
	}{b.dir, port.Address(), strings.TrimPrefix(b.cluster.URL, "https://"), os.Geteuid() == 0})
	if err != nil {
		return err
	}
	return os.WriteFile(b.path("nginx.conf"), []byte(conf.String()), 0o600)
}

// stop asks and does not kill, because only a live master ends its workers.
func (n *nginx) stop() error {
	if n == nil {
		return nil
	}
	defer n.port.Release()
	return n.process.Stop(context.Background())
}
