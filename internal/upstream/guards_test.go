package upstream

import (
	"net/http"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/build"
)

func TestGuardsThatAreOffAreNotInTheChain(t *testing.T) {
	transport, flags := &http.Transport{}, pflag.NewFlagSet("guards", pflag.ContinueOnError)
	config := Config{Account: &rest.Config{Host: "https://upstream.test"}, Callers: transport, Builds: build.NewPool()}
	config.AddGuardFlags(flags)
	if err := flags.Parse([]string{"--retry-webhooks=off", "--protect-kept=off", "--detect-hot-loops=false"}); err != nil {
		t.Fatal(err)
	}
	u, err := newInstance(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	got, err := u.guard(t.Context(), transport)
	if bare, _ := got.(*http.Transport); err != nil || bare != transport {
		t.Errorf("got %T, %v", got, err)
	}
}
