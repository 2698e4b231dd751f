package app

import (
	"net/http"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
)

// guardedBy returns what the flags put in front of a transport. It makes no request.
func guardedBy(t *testing.T, transport http.RoundTripper, args ...string) (http.RoundTripper, error) {
	options, flags := NewOptions(), pflag.NewFlagSet("guards", pflag.ContinueOnError)
	u, err := newUpstream(t.Context(), upstreamConfig{options: options, account: &rest.Config{Host: "https://upstream.test"}, callers: transport, metrics: prometheus.NewRegistry()})
	if err != nil {
		t.Fatal(err)
	}
	options.guards.addFlags(flags)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	u.metrics = prometheus.NewRegistry()
	return u.guard(t.Context(), transport)
}

func TestGuardsThatAreOffAreNotInTheChain(t *testing.T) {
	transport := &http.Transport{}
	got, err := guardedBy(t, transport, "--retry-webhooks=off", "--protect-kept=off", "--detect-hot-loops=false")
	if bare, _ := got.(*http.Transport); err != nil || bare != transport {
		t.Errorf("got %T, %v", got, err)
	}
}
