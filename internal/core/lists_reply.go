package core

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/lists"
	"breakwater.dev/breakwater/internal/source"
)

// listWitness runs inside forwarded requests. It drops what cannot matter before the loop hears of it.
type listWitness struct{ *Core }

func (w listWitness) Offers(resource schema.GroupVersionResource) (offered, aggregated bool) {
	s := w.served.Load()
	return s.view.value.Offers(resource), s.mayBeAggregated(resource.GroupVersion())
}

func (f *facts) mayBeAggregated(gv schema.GroupVersion) bool {
	return f.originOf(gv) == source.Aggregated
}

func (w listWitness) Passed(r *http.Request) {
	if wanted := w.served.Load().lendersWanted; len(wanted) > 0 && slices.Contains(wanted, caller.ProgramOf(r)) {
		who := caller.Of(r)
		w.tell(func(o *observed, now moment) { o.offerCredentials(who, now) })
	}
}

func (w listWitness) Saw(r *http.Request, list lists.List, sign lists.Sign) {
	s := w.served.Load()
	// People are refused lists all day. Only Argo CD loses a cluster to that, or to a kind that it cannot watch.
	isArgoCD := caller.IsArgoCD(caller.ProgramOf(r))
	switch {
	case sign == lists.Watched && len(s.lists.rows) == 0,
		sign != lists.Watched && !s.options.WithholdUnlistable,
		sign == lists.NoVersion && !isArgoCD,
		sign == lists.Refused && !isArgoCD && !s.mayBeAggregated(list.Resource.GroupVersion()):
		return
	}
	who := caller.Of(r)
	w.tell(func(o *observed, now moment) { o.sawList(who, list, sign, now) })
}

// awaitLists makes discovery wait a little for the verdicts that it will rest on.
func (s *served) awaitLists(id caller.ID, covers func(schema.GroupVersion) bool, now time.Time) waiting {
	for key, r := range s.lists.rows {
		decisive := r.state == failing || r.state == suspected && !r.hanging
		if key.caller == id && decisive && r.probe.pending() && now.Before(r.waitUntil) && covers(key.Resource.GroupVersion()) {
			return waiting{until: r.waitUntil}
		}
	}
	return waitOver
}

// listFailures returns the failing lists that are chosen.
func (s *served) listFailures(chosen func(listKey, *listRecord) bool) (failures []discovery.Failure) {
	for key, r := range s.lists.rows {
		if r.state != failing || !chosen(key, r) {
			continue
		}
		failure := discovery.Failure{Resource: key.Resource, Cause: r.cause(), Detail: r.verdict.Summary, StoredVersion: r.storedVersion}
		if r.verdict.Conversion {
			failure.Detail = "its conversion webhook fails"
		}
		failures = append(failures, failure)
	}
	// Of two failures of one resource the first is named, so their order must not vary.
	slices.SortFunc(failures, func(a, b discovery.Failure) int {
		return strings.Compare(a.Resource.String()+a.Detail, b.Resource.String()+b.Detail)
	})
	return failures
}

func (r *listRecord) cause() source.Cause {
	switch {
	case r.verdict.Conversion:
		return source.ConversionWebhook
	case r.verdict.Outcome == lists.Unknown:
		return source.Unavailable
	}
	return source.ListsFail
}
