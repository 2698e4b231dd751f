package robustness

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"breakwater.dev/breakwater/test/differential"
	"breakwater.dev/breakwater/test/harness"
	"breakwater.dev/breakwater/test/robustness/history"
)

// awaitNotice waits until a replica has made a fault known in every way, and records how far it got.
func (r *run) awaitNotice(ctx context.Context, index int, fault apiFault) {
	replica, notice := r.replicas[index], history.Notice{Fault: fault.name, Replica: index}
	// Kinds are withheld only from Argo CD. This name keeps its requests apart from the engine's.
	asArgoCD := replica.Config(r.agent)
	asArgoCD.UserAgent = "argocd-notice"
	get := func(path, accept string) harness.Reply {
		_, reply := r.send(ctx, request{index, asArgoCD, http.MethodGet, path, nil, []string{"Accept", accept}})
		return reply
	}
	names := func(text string) bool { return strings.Contains(text, fault.group) }
	for deadline := r.now() + harness.Patience/2; !notice.Complete() && r.now() < deadline; sleep(ctx, time.Second) {
		if fault.listPath != "" && !notice.Warning {
			get("/version", "application/json")
			get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions?limit=1", "application/json")
			get(fault.listPath, "application/json")
		}
		notice.Warning = notice.Warning || slices.ContainsFunc(get(fault.shownIn.path, fault.shownIn.accept).Header.Values("Warning"), names)
		notice.Log = standsInLog(replica.Log(), fault.group)
		metrics, err := replica.Metrics(ctx)
		if err != nil {
			r.t.Errorf("scraping replica %d: %v", index, err)
		}
		notice.Metric = metrics.Sum("breakwater_sources", fault.labels...) > 0
		notice.Finding = metrics.Sum("breakwater_findings", "rule="+fault.rule) > 0
	}
	record(r, &r.history.Notices, notice)
	r.logf("%+v", notice)
}

// standsInLog reports whether the running process has logged a note on a group, and not taken it back.
// A fault that returns within a second of its healing gets no second line.
func standsInLog(log, group string) bool {
	log = log[max(0, strings.LastIndex(log, `"Serving" address=`)):]
	lines := func(message string) int { return strings.Count(log, `"`+message+`" groupVersion="`+group+`/`) }
	return lines("Serving an API differently from the API server") > lines("No longer the case")
}

// deploy runs the real clients both ways. Argo CD's engine gets three tries, since a replica learns of a failing list from the first.
func (r *run) deploy(ctx context.Context, replica int) {
	r.deleting.Lock()
	defer r.deleting.Unlock()
	sync := history.Sync{Replica: replica, Span: history.Span{Start: r.now()}}
	// The record of etcd covers another namespace.
	sync.Direct = differential.Run(ctx, r.cluster.Config(r.agent), differential.Workload{Namespace: "default"})
	sync.Through = differential.Run(ctx, r.replicas[replica].Config(r.agent), differential.Workload{Namespace: "default", ArgoTries: 3})
	sync.End = r.now()
	record(r, &r.history.Syncs, sync)
	r.logf("these failed directly: %q; through replica %d: %q", sync.Direct.Failed(), replica, sync.Through.Failed())
}
