package app

import (
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"breakwater.dev/breakwater/internal/certs"
)

type certificateOptions struct{ files certs.Files }

func (o *certificateOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.files.Cert, "tls-cert-file", "", "The serving certificate, reloaded when it changes. The default is a self-signed one in --cache-dir.")
	flags.StringVar(&o.files.Key, "tls-private-key-file", "", "The key of --tls-cert-file.")
}

// provideCertificate returns the serving certificate, and keeps it current.
func (s *server) provideCertificate() (provider *certs.Provider, err error) {
	if files := s.options.certificates.files; files != (certs.Files{}) {
		provider, err = certs.FromFiles(files)
	} else {
		hostname, _ := os.Hostname()
		provider, err = certs.SelfSigned(s.ctx, filepath.Join(s.options.CacheDir, "tls"), certs.Leaf{Names: certs.LocalNames(s.options.BindAddress.String(), hostname)})
	}
	if err != nil {
		return nil, err
	}
	s.registry.MustRegister(provider)
	s.tasks.Go(func() error { provider.Run(s.ctx); return nil })
	return provider, nil
}
