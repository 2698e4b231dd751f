package app

import "github.com/spf13/pflag"

type apiOptions struct{}

func (o *apiOptions) addFlags(*pflag.FlagSet) {}

// serveAPI follows the findings and serves the extension API. It is called before the upstream runs.
func (s *server) serveAPI() error { return nil }
