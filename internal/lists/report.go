package lists

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/source"
)

const (
	// decisionPatience is how long Argo CD's discovery waits to learn whether a kind is withheld. It outlasts client-go's ten retries.
	decisionPatience = 12 * time.Second
	// recheckPatience is how long it waits to learn whether one has recovered. A verdict that is younger needs no new probe.
	recheckPatience = 2 * time.Second
	// retryLoop is the streak of failures that shows a running controller, whose discovery has nothing to wait for.
	retryLoop = 3
	// overdue is how long Argo CD may take to catch up before that is reported.
	overdue = 30 * time.Second
)

// WithheldFrom returns the kinds that the sender of a discovery request is kept from listing. The API
// server must have accepted that sender. covers says which APIs the document describes.
func (t *Tracker) WithheldFrom(ctx context.Context, r *http.Request, covers func(schema.GroupVersion) bool) []discovery.Failure {
	t.recheckFor(r, covers)
	if !isFromArgoCD(r) {
		return nil
	}
	who := caller.Of(r)
	client, beginsLoad := clientOf(who), strings.HasSuffix(r.URL.Path, "/version")
	isWithheld := func(w Withheld) bool { return w.Client == client && w.WorksSince.IsZero() }
	withheld := t.withheld(ctx)
	if beginsLoad && slices.ContainsFunc(withheld, isWithheld) {
		t.loadsSaved.Inc()
	}

	// undecided holds the lists that a load may just have failed on, and rechecked those that may have recovered.
	undecided, rechecked, asked := map[key]int{}, map[key]*suspect{}, time.Now()
	t.mu.Lock()
	if t.agents[client] != nil {
		t.accepted(who)
	}
	for _, w := range withheld {
		if isWithheld(w) && covers(w.resource().GroupVersion()) {
			t.planRecheck(w, asked)
			if s := t.suspects[w.key()]; asked.Sub(s.probeBegan) > recheckPatience && s.probing == 0 {
				s.probeAt, s.caller, s.hanging, rechecked[w.key()] = asked, &who, false, s
				t.notify()
			}
		}
	}
	for k, s := range t.suspects {
		if k.Client == client && beginsLoad {
			s.streak = min(s.streak, 1)
		}
		if k.Client == client && covers(k.Resource.GroupVersion()) && !s.givenUpAt.IsZero() && s.streak < retryLoop {
			undecided[k] = s.tries
		}
	}
	t.mu.Unlock()

	for k, tries := range undecided {
		t.await(ctx, time.Until(asked.Add(decisionPatience)), func() bool {
			s := t.suspects[k]
			return s == nil || s.tries != tries || s.givenUpAt.IsZero() && t.changes[k] == 0
		})
	}
	for k, s := range rechecked {
		t.await(ctx, time.Until(asked.Add(recheckPatience)), func() bool { return !s.checked.Before(asked) && t.changes[k] == 0 })
	}
	return failuresOf(t.withheld(ctx), isWithheld)
}

// recheckFor repeats the lists that failed for r's sender a while ago, so that their findings end with the fault.
func (t *Tracker) recheckFor(r *http.Request, covers func(schema.GroupVersion) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.suspects) == 0 {
		return
	}
	who := caller.Of(r)
	client := clientOf(who)
	for k, s := range t.suspects {
		if k.Client == client && s.verdict.Outcome == Fails && time.Since(s.seen) > recheckOverlap && covers(k.Resource.GroupVersion()) {
			s.caller = &who
			s.planProbe(false)
		}
	}
}

// Withheld returns the kinds that any client is kept from listing.
func (t *Tracker) Withheld() []discovery.Failure {
	return failuresOf(t.withheld(context.Background()), func(w Withheld) bool { return w.WorksSince.IsZero() })
}

func failuresOf(kinds []Withheld, chosen func(Withheld) bool) (failures []discovery.Failure) {
	for _, w := range kinds {
		if chosen(w) {
			failures = append(failures, discovery.Failure{Resource: w.resource(), Cause: causeOf(w.Conversion), Detail: w.Cause, StoredVersion: w.StoredVersion})
		}
	}
	return failures
}

func causeOf(conversion bool) source.Cause {
	if conversion {
		return source.ConversionWebhook
	}
	return source.ListsFail
}

// isRetried reports whether a running controller keeps trying the kind, and so has it cached.
func (s *suspect) isRetried() bool {
	return s.watchesKeepFailing() || time.Since(s.seen) < retryGap && s.streak >= retryLoop
}

// Reports describes the lists that fail or are forbidden, and the kinds that Argo CD is late to watch again.
func (t *Tracker) Reports() []source.ListReport {
	withheld := map[key]Withheld{}
	for _, w := range t.withheld(context.Background()) {
		withheld[w.key()] = w
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var reports []source.ListReport
	for k, s := range t.suspects {
		w, isWithheld := withheld[k]
		report := source.ListReport{
			Resource: k.Resource, Namespace: k.Namespace, Account: cmp.Or(s.verdict.User, k.Account), Program: k.Program, Since: s.since,
			Cause: causeOf(s.verdict.Conversion || w.Conversion), Error: cmp.Or(s.verdict.Message, w.Cause),
		}
		switch outcome := s.verdict.Outcome; {
		case isWithheld && !w.WorksSince.IsZero() && !s.isRetried():
			// A client that has gone is not late.
			if a := t.agents[k.Client]; a != nil && a.watches > 0 && time.Since(w.WorksSince) > overdue {
				report.Since = w.WorksSince
				report.Outcome = source.ListRecovered
			}
		case isWithheld, outcome == Fails:
			report.Outcome, report.Withheld, report.Blinds = source.ListFails, isWithheld, isWithheld && w.Blinds()
			report.StaleCache, report.Obstacle = s.isRetried(), s.obstacle
		case !caller.IsArgoCD(k.Program):
		case outcome == Forbidden:
			report.Outcome = source.ListForbidden
		case outcome == Unwatchable:
			report.Outcome = source.ListUnwatchable
		case outcome == Works && s.watchesKeepFailing() && s.lastFailedWatch.After(s.probeEnded):
			report.Outcome, report.Error = source.ListUnwatchable, s.watchError
		}
		if report.Outcome != "" {
			reports = append(reports, report)
		}
	}
	slices.SortFunc(reports, func(a, b source.ListReport) int {
		return cmp.Or(cmp.Compare(a.Resource.String(), b.Resource.String()), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Account, b.Account), cmp.Compare(a.Program, b.Program))
	})
	return reports
}
