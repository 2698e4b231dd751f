package lists

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/caller"
)

const (
	maxProbes = 64
	// hangingTimeout bounds a probe of a list that has already been silent. If the client's own list ends after all, that overrules the probe.
	hangingTimeout = 30 * time.Second
	// A withheld kind is listed again this long after the last probe ended, or while that one
	// hangs, this long after it began. Argo CD then catches up within 30 s of a recovery.
	recheckPause, recheckOverlap = 5 * time.Second, 15 * time.Second
	// A failure is on file for this long after the client last met it. Argo CD meets one every minute or so.
	argoFailureLife, otherFailureLife = 4 * time.Minute, 10 * time.Minute
	// failedWatchLife is above the longest Retry-After of a watch cache that cannot start.
	failedWatchLife = 45 * time.Second
)

// startProbes starts the probes that are due, and forgets the failures that are over.
func (t *Tracker) startProbes(ctx context.Context) {
	withheld := t.withheld(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	for _, w := range withheld {
		t.planRecheck(w, now)
	}
	room := maxProbes
	for _, s := range t.suspects {
		room -= s.probing
	}
	for k, s := range t.suspects {
		switch {
		case !s.probeAt.IsZero() && !now.Before(s.probeAt) && room > 0 && s.caller != nil:
			room--
			t.startProbe(ctx, k, s)
		case s.probing > 0 || !s.probeAt.IsZero() || !s.givenUpAt.IsZero():
		case (s.isOver(k, now) || t.isGone(k.Resource)) && !slices.ContainsFunc(withheld, func(w Withheld) bool { return w.key() == k }):
			delete(t.suspects, k)
		default:
			s.caller = nil
		}
	}
}

// isGone reports whether a resource has left discovery, other than with an API that is down.
func (t *Tracker) isGone(resource schema.GroupVersionResource) bool {
	catalog := t.config.APIs.Catalog()
	return catalog != nil && !catalog.Offers(resource) && !catalog.Versions[resource.GroupVersion()].Stale
}

func (s *suspect) isOver(k key, now time.Time) bool {
	life := otherFailureLife
	switch {
	case s.verdict.Outcome == Unknown, s.verdict.Outcome == Works:
		life = failedWatchLife
	case caller.IsArgoCD(k.Program):
		life = argoFailureLife
	}
	return now.Sub(s.seen) > life
}

// planRecheck repeats a withheld kind's list with its client's latest credentials, since the client itself never will.
func (t *Tracker) planRecheck(w Withheld, now time.Time) {
	s := t.suspects[w.key()]
	if s == nil {
		s = &suspect{list: w.list(), since: now} // Another replica withheld it, or this one before a restart.
		t.suspects[w.key()] = s
	}
	a := t.agents[w.Client]
	due := s.probing == 0 && now.Sub(s.probeEnded) >= recheckPause || now.Sub(s.probeBegan) >= recheckOverlap
	if due && w.WorksSince.IsZero() && s.probeAt.IsZero() && a != nil {
		s.probeAt, s.caller, s.hanging = now, new(a.caller), false
	}
}

func (t *Tracker) startProbe(ctx context.Context, k key, s *suspect) {
	probe := Probe{List: s.list, Caller: *s.caller, Aggregated: t.config.APIs.MayBeAggregated(k.Resource.GroupVersion()), PageTimeout: PageTimeout}
	if s.hanging {
		probe.PageTimeout = hangingTimeout
	}
	began := time.Now()
	s.probeAt, s.probeBegan = time.Time{}, began
	s.probing++
	t.probes.Go(func() {
		verdict := t.prober.Repeat(ctx, probe)
		t.mu.Lock()
		defer t.mu.Unlock()
		defer t.notify()
		s.probing--
		if s.probeEnded = time.Now(); began.Before(s.checked) {
			return // A later probe has ended first.
		}
		s.checked = began
		switch verdict.Outcome {
		case Unknown:
			t.askForCredentials(k.Client, probe.Caller)
			return
		case Works, Unwatchable:
			t.propose(k, works)
		}
		if verdict.Outcome != s.verdict.Outcome {
			s.since, s.obstacle = began, ""
		}
		s.verdict = verdict
	})
}
