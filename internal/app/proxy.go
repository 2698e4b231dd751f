package app

import "github.com/spf13/pflag"

type proxyOptions struct{}

func (o *proxyOptions) addFlags(*pflag.FlagSet) {}

// serveProxy accepts HTTP CONNECT, and hands the tunnels to s.front.
func (s *server) serveProxy() error { return nil }
