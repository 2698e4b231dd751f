package fleet

import (
	"time"

	"github.com/spf13/pflag"
)

// Options say where the clusters beside the local one come from.
type Options struct {
	Namespace, Selector, Folder string
	ExamineInterval             time.Duration
	IdleTimeout                 time.Duration
	RefreshRecovered            bool
}

// AddFlags adds the fleet's flags, and sets their defaults.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Namespace, "argocd-namespace", "", "Also front the clusters in Argo CD's Secrets in this namespace, through --proxy-port. Breakwater's account needs list and watch on the Secrets there.")
	flags.StringVar(&o.Selector, "cluster-selector", "", "Front only the clusters whose Secrets match this label selector.")
	flags.StringVar(&o.Folder, "clusters-dir", "", "Also front the clusters of the kubeconfigs in this folder, through --proxy-port. Changes to it need no restart.")
	flags.DurationVar(&o.ExamineInterval, "examine-interval", 0, "How often to examine each of Argo CD's clusters that is not connected, as doctor does. Breakwater's account needs get on argocd-cm. 0 turns this off.")
	flags.DurationVar(&o.IdleTimeout, "cluster-idle-timeout", 10*time.Minute, "How long one of those clusters may have no request and no open watch before Breakwater stops following it.")
	flags.BoolVar(&o.RefreshRecovered, "refresh-recovered", false, "Withhold kinds from an Argo CD that watches no CRD too, and ask it to refresh the cluster when they work again. Breakwater's account needs patch on the cluster Secrets.")
}

// Enabled reports whether there may be more clusters than the local one.
func (o *Options) Enabled() bool { return o.Namespace != "" || o.Folder != "" }
