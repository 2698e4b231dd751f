package app

import (
	"context"
	"net/http"

	"github.com/spf13/pflag"

	"breakwater.dev/breakwater/internal/diagnose"
)

type guardOptions struct{}

func (o *guardOptions) addFlags(*pflag.FlagSet) {}

// guards holds the write guards of one upstream.
type guards struct{}

// guard wraps next in the guards that are on. It is called before the upstream runs.
func (u *upstream) guard(_ context.Context, next http.RoundTripper) (http.RoundTripper, error) {
	return next, nil
}

// observed returns what the guards have seen.
func (u *upstream) observed() diagnose.Observed { return diagnose.Observed{} }
