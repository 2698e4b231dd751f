package app

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/monitor"
	"breakwater.dev/breakwater/internal/fleet"
	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/internal/printable"
	"breakwater.dev/breakwater/internal/source"
)

const maxProblem = 500

type fleetOptions struct {
	namespace, selector, dir string
	idleTimeout              time.Duration
	refreshRecovered         bool
}

func (o *fleetOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.namespace, "argocd-namespace", "", "Also front the clusters in Argo CD's Secrets in this namespace, through --proxy-port. Breakwater's account needs list and watch on the Secrets there.")
	flags.StringVar(&o.selector, "cluster-selector", "", "Front only the clusters whose Secrets match this label selector.")
	flags.StringVar(&o.dir, "clusters-dir", "", "Also front the clusters of the kubeconfigs in this folder, through --proxy-port. Changes to it need no restart.")
	flags.DurationVar(&o.idleTimeout, "cluster-idle-timeout", 10*time.Minute, "How long one of those clusters may have no request and no open watch before Breakwater stops following it.")
	flags.BoolVar(&o.refreshRecovered, "refresh-recovered", false, "Ask Argo CD to refresh a cluster when a withheld kind works again. Breakwater's account needs patch on the cluster Secrets.")
}

func (o *fleetOptions) enabled() bool { return o.namespace != "" || o.dir != "" }

// newFleet returns a fleet of the local cluster alone. It asks for no certificate before followFleet.
func (s *server) newFleet() (*fleet.Fleet, error) {
	targets, err := s.proxyTargets()
	if err != nil {
		return nil, err
	}
	if s.options.fleet.enabled() {
		s.findings.OwnName = fleet.LocalName
	}
	return fleet.New(s.ctx, fleet.Config{
		Local: fleetUpstream{upstream: s.upstream, findings: &s.findings}, LocalAccount: s.upstream.account, LocalTargets: targets,
		ProxyPort: s.options.proxy.port, Dir: filepath.Join(s.options.CacheDir, "clusters"), IdleTimeout: s.options.fleet.idleTimeout,
		Certificates: func() fleet.Certificates { return s.certificate },
		Open:         s.openRemote, OnUnusable: s.reportUnusable,
	}), nil
}

// followFleet starts to read the fleet's sources, if there are any.
func (s *server) followFleet() error {
	options, client := s.options.fleet, s.upstream.cluster.Client
	switch {
	case options.namespace != "":
		selector, err := labels.Parse(options.selector)
		if err != nil {
			return err
		}
		s.tasks.Go(func() error { return s.fleet.FollowSecrets(client, options.namespace, selector) })
	case options.dir != "":
		if _, err := os.ReadDir(options.dir); err != nil {
			return fmt.Errorf("--clusters-dir: %w", err)
		}
		s.tasks.Go(func() error { s.fleet.FollowFolder(options.dir); return nil })
	default:
		return nil
	}
	if options.refreshRecovered {
		s.tasks.Go(func() error { s.fleet.RefreshRecovered(client, s.registry); return nil })
	}
	s.tasks.Go(func() error { s.fleet.Run(); return nil })
	return nil
}

func (s *server) openRemote(ctx context.Context, connection fleet.Connection) (fleet.Remote, error) {
	u, err := newUpstream(ctx, upstreamConfig{
		options: s.options, account: connection.Account, callers: connection.Callers, metrics: connection.Metrics,
		snapshotPath: filepath.Join(connection.Dir, "snapshot"), remote: true, builds: s.upstream.builds,
	})
	if err != nil {
		return nil, err
	}
	named := diagnose.Cluster{Name: connection.Name}
	if connection.Source.Kind == fleet.KindSecret {
		named.Secret = objectOf(connection.Source)
	}
	rules, err := u.newMonitor(named)
	if err != nil {
		return nil, err
	}
	return remoteUpstream{fleetUpstream{upstream: u, name: connection.Name, findings: &s.findings}, rules}, nil
}

func (s *server) reportUnusable(unusable []fleet.Unusable) {
	clusters := make([]diagnose.UnusableCluster, len(unusable))
	for i, u := range unusable {
		clusters[i] = diagnose.UnusableCluster{Name: u.Name, Source: objectOf(u.Source), Problem: u.Problem}
	}
	s.findings.SetUnusable(clusters)
}

func objectOf(source fleet.Source) diagnose.Object {
	return diagnose.Object{Kind: source.Kind, Namespace: source.Namespace, Name: source.Name}
}

// fleetUpstream is an upstream as the fleet sees it.
type fleetUpstream struct {
	upstream *upstream
	// name is empty for the local cluster.
	name     string
	findings *monitor.Fleet
}

func (f fleetUpstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.upstream.handler.ServeHTTP(w, r)
}
func (f fleetUpstream) EndWatches()                      { f.upstream.handler.EndWatches() }
func (f fleetUpstream) ListReports() []source.ListReport { return f.upstream.listReports() }

func (f fleetUpstream) State() fleetstatus.State {
	if f.upstream.core.Ready() {
		return fleetstatus.Serving
	}
	return fleetstatus.Starting
}

func (f fleetUpstream) Describe(row *fleetstatus.Cluster) {
	row.SchemaConfirmed = f.upstream.core.SchemaConfirmed()
	if trouble := f.upstream.core.Trouble(); trouble != nil {
		row.Problem = printable.Short(trouble.Error(), maxProblem)
	}
	for _, status := range f.upstream.sources() {
		for _, note := range status.Notes {
			if note.State == source.Withheld || note.State == source.Remembered {
				row.Withheld = append(row.Withheld, path.Join(note.GroupVersion.String(), note.Resource))
			}
		}
	}
	slices.Sort(row.Withheld)
	row.Withheld = slices.Compact(row.Withheld)
	if worst, found := f.findings.Worst(f.name); found {
		row.WorstFinding = &fleetstatus.Finding{Rule: worst.Rule, Severity: string(worst.Severity), Summary: worst.Summary}
	}
}

type remoteUpstream struct {
	fleetUpstream
	monitor *monitor.Monitor
}

func (r remoteUpstream) Suspend(cause error) { r.upstream.core.Suspend(cause) }

func (r remoteUpstream) Run(ctx context.Context) error {
	var rules sync.WaitGroup
	defer rules.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rules.Go(func() { r.findings.Follow(ctx, r.monitor) })
	return r.upstream.run(ctx)
}
