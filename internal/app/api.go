package app

import (
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/apiserver"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/kubeconfig"
)

type apiOptions struct {
	port                          uint16
	authentication, authorization string
}

func (o *apiOptions) addFlags(flags *pflag.FlagSet) {
	flags.Uint16Var(&o.port, "api-port", 0, "The port of the extension API, which serves findings and apisources. 0 turns it off.")
	flags.StringVar(&o.authentication, "authentication-kubeconfig", "", "The kubeconfig with which the extension API authenticates its callers. The default is Breakwater's own account.")
	flags.StringVar(&o.authorization, "authorization-kubeconfig", "", "The kubeconfig with which the extension API authorizes its callers. The default is Breakwater's own account.")
}

// serveAPI follows the findings and serves the extension API. It is called before the upstream runs.
func (s *server) serveAPI() error {
	findings, err := s.upstream.newMonitor(diagnose.Cluster{})
	if err != nil {
		return err
	}
	if err := s.registry.Register(&s.findings); err != nil {
		return err
	}
	s.tasks.Go(func() error { s.findings.Follow(s.ctx, findings); return nil })

	options := s.options.api
	if options.port == 0 {
		return nil
	}
	config := apiserver.Config{Certificate: s.certificate, Source: &s.findings}
	if config.Authentication, err = s.delegateTo("--authentication-kubeconfig", options.authentication); err != nil {
		return err
	}
	if config.Authorization, err = s.delegateTo("--authorization-kubeconfig", options.authorization); err != nil {
		return err
	}
	if config.Listener, err = s.listen("--api-port", options.port); err != nil {
		return err
	}
	api, err := apiserver.New(config)
	if err != nil {
		return fmt.Errorf("cannot set up the extension API: %w", err)
	}
	s.tasks.Go(func() error {
		// Agents depend on the front, so this server's failure must not stop it.
		if err := api.Run(s.ctx); err != nil && s.ctx.Err() == nil {
			klog.FromContext(s.ctx).Error(err, "The extension API has stopped")
		}
		return nil
	})
	return nil
}

func (s *server) delegateTo(flag, path string) (*rest.Config, error) {
	if path == "" {
		return s.upstream.account, nil
	}
	config, err := kubeconfig.ForServer(path, "")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return config, nil
}
