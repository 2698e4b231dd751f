package app

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func parseOptions(args ...string) (*Options, error) {
	options, flags := &Options{}, pflag.NewFlagSet("serve", pflag.ContinueOnError)
	for _, section := range options.Flags().FlagSets {
		flags.AddFlagSet(section)
	}
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	return options, options.validate()
}

func TestBadOptionsSayWhatToChange(t *testing.T) {
	if _, err := parseOptions(); err != nil {
		t.Errorf("the defaults are refused: %v", err)
	}
	for args, want := range map[string]string{
		"--retry-webhooks=true":                     "off, dry-run, all",
		"--protect-kept=":                           "off, warn, deny",
		"--damp-hot-loops --detect-hot-loops=false": "needs --detect-hot-loops",
		"--unavailable-apis=drop":                   "remember, stale",
		"--access-grace=-1s":                        "must not be negative",
		"--profiling":                               "needs --metrics-port",
		"--authorization-kubeconfig=f":              "need --api-port",
		"--proxy-target=host":                       "needs --proxy-port",
		"--proxy-port=1 --proxy-target=https://a":   "is not HOST or HOST:PORT",
		"--tls-cert-file=f --tls-san=a":             "does not go with",
		"--tls-cert-lifetime=1s":                    "at least 30s",
		"--tls-san=a_b":                             "neither a host name",
		"--ca-secret=name":                          "NAMESPACE/NAME",
		"--ca-secret-in-cluster":                    "needs --ca-secret",
		"--api-port=1 --api-service=a/b":            "NAMESPACE/NAME:PORT",
		"--api-service=a/b:443":                     "needs --api-port",
		"--api-service=a/b:443 --tls-cert-file=f":   "needs --tls-ca-file",
		"--api-service-owner=role":                  "needs --api-service",
	} {
		if _, err := parseOptions(strings.Fields(args)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", args, err, want)
		}
	}
}
