// Package examine chooses the clusters that doctor and top look at, and surveys them a few at a time.
//
// For the clusters of an Argo CD it follows each Secret's namespaces and clusterResources, and resource.inclusions,
// resource.exclusions and resource.respectRBAC in argocd-cm. It reaches each with its Secret's credentials, by the
// route that the Secret would have with no Breakwater, which hides faults. It never runs a command from a Secret:
// such a cluster is reached by the user's own kubeconfig context with the same server, with nothing from the Secret.
package examine

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/internal/diagnose/survey"
	"breakwater.dev/breakwater/internal/kubeconfig"
)

// The bounds of a survey, unless the user sets others.
const (
	DefaultMaxPages = 200
	DefaultParallel = 4
)

// Cluster says how a cluster is reached, and what Argo CD does there.
type Cluster struct {
	diagnose.Cluster
	// Source is the Secret, file or context that describes it.
	Source diagnose.Object
	Config *rest.Config
	// KubectlFlags make a pasted remedy reach it.
	KubectlFlags []string
	Agent        survey.Agent
	Applications []diagnose.Application

	// Err is a fault in its description. PassedOver says why a sound one is not examined.
	Err        error
	PassedOver string
	// unasked says that the user did not name it, and so may have no route to it.
	unasked bool
}

// Options bound the examination of each cluster.
type Options struct {
	survey.Options
	Timeout time.Duration
	// As is empty unless the user acts as another.
	As rest.ImpersonationConfig
}

// Read surveys the cluster. It must not be passed over.
func (c Cluster) Read(ctx context.Context, options Options) (*diagnose.State, error) {
	if c.Err != nil {
		return nil, c.Err
	}
	config := rest.CopyConfig(c.Config)
	config.UserAgent = "breakwater-doctor"
	if options.As.UserName != "" {
		config.Impersonate, c.AsAgent = options.As, true
	}
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	options.Agent = c.Agent
	state, err := survey.Read(ctx, config, options.Options)
	if err != nil {
		return nil, err
	}
	state.Cluster, state.KubectlFlags = c.Cluster, c.KubectlFlags
	state.Applications = c.Applications
	return state, nil
}

// Examine applies the rules. A cluster that cannot be read has a finding or a reason to say so.
func (c Cluster) Examine(ctx context.Context, options Options) report.Cluster {
	passOver := func(reason string) report.Cluster {
		return report.Cluster{Name: c.Name, Reason: reason, Report: diagnose.Report{
			Findings: []diagnose.Finding{}, Checks: []diagnose.Check{}, Unexplained: diagnose.ErrorsOf(c.Applications, nil),
		}}
	}
	if c.PassedOver != "" {
		return passOver(c.PassedOver)
	}
	state, err := c.Read(ctx, options)
	if err == nil {
		return report.Cluster{Name: c.Name, Examined: true, Report: diagnose.Run(state)}
	}
	unusable := diagnose.RunOnUnusable(diagnose.UnusableCluster{Name: c.Name, Source: c.Source, Problem: err.Error()}, c.Applications...)
	// Many an API server is private, and answers Argo CD though not a laptop.
	if errors.Is(err, survey.ErrUnreachable) && unusable.Findings[0].Failing() == 0 && (c.unasked || len(c.Applications) > 0) {
		return passOver("no Application shows that Argo CD has lost it, but this machine " + err.Error())
	}
	return report.Cluster{Name: c.Name, Report: unusable}
}

// Each returns the outcome of visit for each cluster, a few of which are visited at a time.
// The options' Progress hears of the clusters or, if there is only one, of its survey.
func Each[T any](clusters []Cluster, parallel int, options Options, visit func(Cluster, Options) T) []T {
	progress := options.Progress
	if len(clusters) > 1 {
		options.Progress = nil
		progress.Update(diagnose.InputClusters, false)
	}
	outcomes := make([]T, len(clusters))
	var done atomic.Int64
	// Even after a deadline, each cluster is visited and so has an outcome.
	workqueue.ParallelizeUntil(context.Background(), parallel, len(clusters), func(i int) {
		outcomes[i] = visit(clusters[i], options)
		progress.Count(diagnose.InputClusters, int(done.Add(1)), len(clusters))
	})
	return outcomes
}

// Kubeconfig is the user's, as the flags choose it. Both fields may be empty.
type Kubeconfig struct{ Path, Context string }

// KubectlFlags make a pasted command reach the same cluster.
func (k Kubeconfig) KubectlFlags() (flags []string) {
	if k.Path != "" {
		flags = append(flags, "--kubeconfig="+k.Path)
	}
	if k.Context != "" {
		flags = append(flags, "--context="+k.Context)
	}
	return flags
}

// Cluster returns the cluster of the context.
func (k Kubeconfig) Cluster() Cluster {
	user, err := kubeconfig.ForUser(k.Path, k.Context)
	return Cluster{
		Cluster: diagnose.Cluster{Name: cmp.Or(user.Context, k.Context)}, Source: diagnose.Object{Kind: "Context", Name: cmp.Or(user.Context, k.Context)},
		Config: user.Config, KubectlFlags: k.KubectlFlags(), Err: err,
	}
}

// AllContexts returns the cluster of each context, by name.
func (k Kubeconfig) AllContexts() (clusters []Cluster, err error) {
	names, err := kubeconfig.Contexts(k.Path)
	for _, name := range names {
		clusters = append(clusters, Kubeconfig{k.Path, name}.Cluster())
	}
	return clusters, err
}
