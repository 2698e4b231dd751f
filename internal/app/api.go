package app

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/apiserver"
	"breakwater.dev/breakwater/internal/certs"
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

// serveAPI serves the extension API, if there is a port for it.
func (p *process) serveAPI(account *rest.Config, certificate *certs.Provider, findings apiserver.Source) (err error) {
	options := p.api
	if options.port == 0 {
		return nil
	}
	config := apiserver.Config{Certificate: certificate, Source: findings}
	if config.Authentication, err = delegateTo(account, "--authentication-kubeconfig", options.authentication); err != nil {
		return err
	}
	if config.Authorization, err = delegateTo(account, "--authorization-kubeconfig", options.authorization); err != nil {
		return err
	}
	if config.Listener, err = p.listen("--api-port", options.port); err != nil {
		return err
	}
	api, err := apiserver.New(config)
	if err != nil {
		return fmt.Errorf("cannot set up the extension API: %w", err)
	}
	p.background(func(ctx context.Context) {
		// Agents depend on the other ports, so this server's failure must not stop them.
		if err := api.Run(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "The extension API has stopped")
		}
	})
	return nil
}

func delegateTo(account *rest.Config, flag, path string) (*rest.Config, error) {
	if path == "" {
		return account, nil
	}
	config, err := kubeconfig.ForServer(path, "")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return config, nil
}
