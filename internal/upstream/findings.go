package upstream

import (
	"fmt"
	"time"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/monitor"
	"breakwater.dev/breakwater/internal/diagnose/survey"
	"breakwater.dev/breakwater/internal/hotloop"
	"breakwater.dev/breakwater/internal/source"
)

// maxSilence is how long the API server may fail to answer before what was read
// from it no longer counts as checked. It is polled every few seconds.
const maxSilence = 30 * time.Second

// newMonitor feeds the rules from the watches, the documents and the guards.
func (u *instance) newMonitor() (*monitor.Monitor, error) {
	watches, err := monitor.NewWatches(u.cluster.Client, u.informers, u.Pace.lookUpServices)
	if err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(u.Account)
	if err != nil {
		return nil, err
	}
	documents, err := survey.NewDocuments(u.Account, client)
	if err != nil {
		return nil, err
	}
	u.watches = watches
	churn := &hotloop.Churn{}
	u.cluster.CRDs.OnEvent(func(event cluster.CRDEvent) {
		if event.Whole != nil && u.guards.loops != nil {
			churn.Changed(event.Whole)
		}
	})

	return monitor.New(monitor.Inputs{
		Cluster: u.Cluster, MaxInterval: u.Pace.rules, FirstSeenPath: u.SnapshotPath + ".findings",
		Watched: func(state *diagnose.State) {
			if u.cluster.Synced() {
				u.addAPIs(state)
			} else if u.cluster.Limited() {
				for _, input := range []diagnose.Input{diagnose.InputCRDs, diagnose.InputAPIServices} {
					state.Coverage.Miss(input, "Breakwater's account may not list them")
				}
			}
			u.addObserved(state)
			state.Observed.Churn = churn.Current()
			watches.Fill(state)
			if confirmed := u.core.Confirmed(); !confirmed.IsZero() && time.Since(confirmed) > maxSilence {
				state.Coverage.MissAll(fmt.Sprintf("the API server has not answered since %s", confirmed.UTC().Format(time.RFC3339)))
			}
		},
		Sources: func() ([]source.Status, bool) {
			return u.core.Sources(), u.core.Ready() && (u.cluster.Synced() || u.cluster.Limited())
		},
		Lists:       u.lists.Reports,
		Definitions: documents.Definitions,
	}), nil
}

// addObserved skips the rule of a guard that is off, which would otherwise pass.
func (u *instance) addObserved(state *diagnose.State) {
	state.Observed, state.SeesWebhookCalls = u.observed(), u.guards.retry != nil
	// Hooks are users' objects, which Breakwater may not read: it sees only their deletes.
	state.Coverage.Read(diagnose.InputHooks, diagnose.InputWrites)
	if u.guards.kept == nil {
		state.Coverage.Skip("--protect-kept is off", diagnose.InputHooks)
	}
	if u.guards.loops == nil {
		state.Coverage.Skip("--detect-hot-loops is off", diagnose.InputWrites)
	}
}

func (u *instance) addAPIs(state *diagnose.State) {
	state.Coverage.Read(diagnose.InputCRDs, diagnose.InputAPIServices)
	for _, summary := range u.cluster.CRDs.List() {
		crd := diagnose.SummarizeCRD(summary)
		for i, version := range crd.Versions {
			crd.Versions[i].SchemaBytes = cluster.SchemaBytes(summary, version.Name)
		}
		state.CRDs = append(state.CRDs, crd)
	}
	for _, service := range u.cluster.ListAPIServices() {
		state.AddAPIService(service, "")
	}
}
