package fleet

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/klauspost/compress/gzhttp"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/examine"
	"breakwater.dev/breakwater/internal/diagnose/survey"
)

const (
	// examineAtOnce is low because a survey takes memory and CPU from the clusters that are served.
	examineAtOnce  = 2
	examineTimeout = 2 * time.Minute
)

// examineUnconnected runs doctor's survey on each cluster whose requests do not come here, until ctx ends.
// The interval counts from the end of a cluster's survey, and the cluster that has waited longest is next.
func (f *Fleet) examineUnconnected(ctx context.Context) {
	findings := f.config.Shared.Findings
	var mu sync.Mutex
	ended, running := map[string]time.Time{}, map[string]bool{}
	var surveys errgroup.Group
	surveys.SetLimit(examineAtOnce)
	wait.Until(func() {
		wanted := map[string]*spec{}
		for _, c := range f.current.Load().remote {
			if !c.routed && !findings.Follows(c.name) {
				wanted[c.name] = c
			}
		}
		mu.Lock()
		defer mu.Unlock()
		findings.KeepExamined(func(name string) bool { return wanted[name] != nil })
		maps.DeleteFunc(ended, func(name string, _ time.Time) bool { return wanted[name] == nil })
		for _, name := range slices.SortedFunc(maps.Keys(wanted), func(a, b string) int { return ended[a].Compare(ended[b]) }) {
			if running[name] || time.Since(ended[name]) < f.config.ExamineInterval {
				continue
			}
			started := surveys.TryGo(func() error {
				if report := f.examine(ctx, wanted[name]); ctx.Err() == nil {
					findings.SetExamined(name, report)
				}
				mu.Lock()
				defer mu.Unlock()
				ended[name] = time.Now()
				delete(running, name)
				return nil
			})
			if !started {
				return
			}
			running[name] = true
		}
	}, time.Second, ctx.Done())
	_ = surveys.Wait() // A survey's failure is in its report.
}

func (f *Fleet) examine(ctx context.Context, c *spec) (report diagnose.Report) {
	defer func() {
		if cause := recover(); cause != nil {
			report = diagnose.NotExamined(fmt.Sprint("the rules have failed, which is a bug in Breakwater: ", cause))
		}
	}()
	agent, err := f.agentIn(ctx, c)
	if err != nil {
		return diagnose.NotExamined(err.Error())
	}
	// The survey has connections of its own, which end with it.
	connections, err := newLink(c)
	if err != nil {
		return diagnose.NotExamined(err.Error())
	}
	defer connections.close()
	if connections.borrows {
		return diagnose.NotExamined(`its Secret gets a token from a command, which Breakwater never runs; "breakwater doctor" can use your kubeconfig`)
	}
	named := diagnose.Cluster{Name: c.name, Secret: c.source, AsAgent: true}
	// A survey follows no redirect, so the credentials go only to the Secret's server.
	send := func(r *http.Request) (*http.Response, error) {
		return connections.own.RoundTrip(withAuthorization(r, connections.authorization))
	}
	return examine.Cluster{
		Cluster: named, Source: c.source, KubectlFlags: named.KubectlFlags(), Agent: agent,
		Config: &rest.Config{Host: c.server.String(), Transport: gzhttp.Transport(roundTripper(send), gzhttp.TransportEnableZstd(false))},
	}.Examine(ctx, examine.Options{Timeout: examineTimeout, Options: survey.Options{MaxPages: examine.DefaultMaxPages}}).Report
}

// agentIn returns what Argo CD lists in a cluster. Without that, a survey would list the floods that Argo CD is spared.
func (f *Fleet) agentIn(ctx context.Context, c *spec) (survey.Agent, error) {
	ctx, cancel := context.WithTimeout(ctx, examineTimeout)
	defer cancel()
	settings, err := f.config.Client.CoreV1().ConfigMaps(f.config.Namespace).Get(ctx, argocd.SettingsName, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return survey.Agent{}, fmt.Errorf("cannot read which kinds Argo CD lists: %w", err)
	}
	agent, err := survey.AgentOf(settings.Data)
	agent.Scope = c.scope
	return agent, err
}
