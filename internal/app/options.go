// Package app is "breakwater serve": its flags, its ports and its shutdown. [Serve] wires the process.
package app

import (
	"net"
	"time"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"

	"breakwater.dev/breakwater/internal/fleet"
	"breakwater.dev/breakwater/internal/hold"
	"breakwater.dev/breakwater/internal/upstream"
)

// Options are the settings of "breakwater serve".
type Options struct {
	upstream.Options
	Kubeconfig, Context string
	HoldPolicy          string

	BindAddress                        net.IP
	SecurePort, MetricsPort, ProxyPort uint16
	ProxyTargets                       []string
	Profiling                          bool
	ShutdownDelay                      time.Duration
	ShutdownTimeout                    time.Duration

	certificates certificateOptions
	api          apiOptions
	fleet        fleet.Options
}

// Flags sets o to the defaults, and returns the flags that change it, by section.
func (o *Options) Flags() cliflag.NamedFlagSets {
	var sets cliflag.NamedFlagSets
	AddKubeconfigFlags(sets.FlagSet("upstream"), &o.Kubeconfig, &o.Context)

	serving := sets.FlagSet("serving")
	serving.IPVar(&o.BindAddress, "bind-address", net.IPv4zero, "The address on which all ports listen.")
	serving.Uint16Var(&o.SecurePort, "secure-port", 8443, "The port on which clients reach Breakwater, over HTTPS.")
	serving.Uint16Var(&o.MetricsPort, "metrics-port", 0, "The port for /metrics, /livez and /readyz, in plain HTTP. 0 turns it off.")
	serving.BoolVar(&o.Profiling, "profiling", false, "Serve /debug/pprof on the metrics port, to anyone who can reach it.")
	serving.StringVar(&o.CacheDir, "cache-dir", "", "The folder for the snapshot and the self-signed certificate. The default is breakwater in the user's cache folder.")
	serving.DurationVar(&o.ShutdownDelay, "shutdown-delay-duration", 0, "How long to go on serving after SIGTERM, with /readyz failing, so that load balancers can move on.")
	serving.DurationVar(&o.ShutdownTimeout, "shutdown-timeout", 20*time.Second, "How long requests and streams then get to end before they are cut off.")
	serving.Uint16Var(&o.ProxyPort, "proxy-port", 0, "The port for HTTP CONNECT, by which clients reach Breakwater as a proxy and keep the API server's address. 0 turns it off.")
	serving.StringSliceVar(&o.ProxyTargets, "proxy-target", nil, "Another HOST or HOST:PORT by which clients know the API server. Tunnels to any address but these, the kubeconfig's and those of a fleet are refused.")
	o.certificates.addFlags(sets.FlagSet("certificates"))

	o.AddDocumentFlags(sets.FlagSet("documents"))
	sets.FlagSet("documents").StringVar(&o.HoldPolicy, "hold-policy", hold.DefaultName,
		"The ValidatingAdmissionPolicyBinding that makes Applications wait for a withheld kind. Replicas share those kinds in its ConfigMap.")
	o.fleet.AddFlags(sets.FlagSet("fleet"))
	o.AddGuardFlags(sets.FlagSet("guards"))
	o.api.addFlags(sets.FlagSet("extension API"))
	return sets
}

// AddKubeconfigFlags adds the flags that choose a cluster.
func AddKubeconfigFlags(flags *pflag.FlagSet, kubeconfig, context *string) {
	flags.StringVar(kubeconfig, "kubeconfig", "", "The kubeconfig for the API server and Breakwater's own account. The default is $KUBECONFIG, then the pod's service account, then ~/.kube/config.")
	flags.StringVar(context, "context", "", "The kubeconfig context to use. The default is its current context.")
}
