// Package app turns options into a running Breakwater. It is the only package that knows all the others.
package app

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
)

// The values of --unavailable-apis.
const (
	rememberUnavailable = "remember"
	staleUnavailable    = "stale"
)

// Options are the settings of "breakwater serve".
type Options struct {
	Kubeconfig, Context string

	BindAddress             net.IP
	SecurePort, MetricsPort uint16
	Profiling               bool
	CacheDir                string
	ShutdownDelay           time.Duration
	ShutdownTimeout         time.Duration

	UnavailableAPIs    string
	WithholdUnlistable bool
	LeanSchemaFor      []string
	AccessGrace        time.Duration

	certificates certificateOptions
	proxy        proxyOptions
	api          apiOptions
	guards       guardOptions
	fleet        fleetOptions
}

// NewOptions returns the defaults.
func NewOptions() *Options {
	o := &Options{}
	o.Flags() // Defining a flag sets its default.
	return o
}

// Flags sets o to the defaults, and returns the flags that change it, by section.
func (o *Options) Flags() cliflag.NamedFlagSets {
	var sets cliflag.NamedFlagSets
	AddKubeconfigFlags(sets.FlagSet("upstream"), &o.Kubeconfig, &o.Context)

	serving := sets.FlagSet("serving")
	serving.IPVar(&o.BindAddress, "bind-address", net.IPv4zero, "The address on which all ports listen.")
	serving.Uint16Var(&o.SecurePort, "secure-port", 8443, "The port of the front, which speaks HTTPS.")
	serving.Uint16Var(&o.MetricsPort, "metrics-port", 0, "The port for /metrics, /livez and /readyz, in plain HTTP. 0 turns it off.")
	serving.BoolVar(&o.Profiling, "profiling", false, "Serve /debug/pprof on the metrics port, to anyone who can reach it.")
	serving.StringVar(&o.CacheDir, "cache-dir", "", "The folder for the snapshot and the self-signed certificate. The default is breakwater in the user's cache folder.")
	serving.DurationVar(&o.ShutdownDelay, "shutdown-delay-duration", 0, "How long to go on serving after SIGTERM, with /readyz failing, so that load balancers can move on.")
	serving.DurationVar(&o.ShutdownTimeout, "shutdown-timeout", 20*time.Second, "How long requests and streams then get to end before they are cut off.")
	o.proxy.addFlags(serving)
	o.certificates.addFlags(sets.FlagSet("certificates"))

	documents := sets.FlagSet("documents")
	documents.StringVar(&o.UnavailableAPIs, "unavailable-apis", rememberUnavailable,
		`What discovery says of a dead aggregated API: "remember" gives its last known kinds without list and watch, and "stale" passes on the API server's answer.`)
	documents.BoolVar(&o.WithholdUnlistable, "withhold-unlistable", true,
		"Steer clients away from kinds whose lists fail: prefer a CRD's stored version, or else do not advertise list and watch.")
	documents.StringSliceVar(&o.LeanSchemaFor, "lean-schema-for", []string{"argocd"},
		"Programs that get the lean OpenAPI v2 document, which is cheaper to load and has no descriptions. Each name matches the start of a user agent. An empty list turns this off.")
	documents.DurationVar(&o.AccessGrace, "access-grace", 15*time.Minute,
		"While the API server does not answer, how long callers that it allowed before still get the last good documents. 0 turns this off.")

	o.fleet.addFlags(sets.FlagSet("fleet"))
	o.guards.addFlags(sets.FlagSet("guards"))
	o.api.addFlags(sets.FlagSet("extension API"))
	return sets
}

// AddKubeconfigFlags adds the flags that choose a cluster.
func AddKubeconfigFlags(flags *pflag.FlagSet, kubeconfig, context *string) {
	flags.StringVar(kubeconfig, "kubeconfig", "", "The kubeconfig for the API server and Breakwater's own account. The default is $KUBECONFIG, then the pod's service account, then ~/.kube/config.")
	flags.StringVar(context, "context", "", "The kubeconfig context to use. The default is its current context.")
}

// complete fills in defaults that depend on the machine, and checks the values.
func (o *Options) complete() error {
	if err := o.validate(); err != nil {
		return err
	}
	if o.CacheDir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return fmt.Errorf("there is no default cache folder (%w): set --cache-dir", err)
		}
		o.CacheDir = filepath.Join(base, "breakwater")
	}
	return nil
}
