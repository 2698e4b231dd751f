package lists

import (
	"context"
	"net/http"
	"time"

	"breakwater.dev/breakwater/internal/caller"
)

const (
	maxSuspects = 4096
	// blipPause lets a blip pass before a failed list is repeated.
	blipPause = 500 * time.Millisecond
	// retryGap is how long Argo CD must leave a failed list alone for its load to count as
	// given up. A running controller tries again each second, and a load after 10 s.
	retryGap = 3 * time.Second
	// releasePatience bounds how long the last page of a list waits for its kind to leave the record.
	releasePatience = 5 * time.Second
)

// suspect is one client's list of one collection, which has looked failed.
type suspect struct {
	list List
	// caller holds the credentials of the latest failure, until they have been used.
	caller *caller.Caller
	// seen is when the client last met the failure.
	seen time.Time

	// verdict is Unknown until a probe has ended. checked is when that probe began, and since when the outcome did.
	verdict        Verdict
	checked, since time.Time
	// probeAt is when the next probe is due, or zero. probing counts those under way.
	probeAt, probeBegan, probeEnded time.Time
	probing                         int
	// hanging says that the client's own list was still open when the probe was asked for.
	hanging bool

	// givenUpAt is when Argo CD's load counts as failed on this list, unless it tries again first. It is zero otherwise.
	givenUpAt time.Time
	// tries counts the client's lists, and streak its failures since it last began a load.
	tries, streak int
	// These bound the latest series of Argo CD's failed watches, and watchError describes the last.
	firstFailedWatch, lastFailedWatch time.Time
	watchError                        string
	// obstacle is why the kind was not withheld from a load that failed.
	obstacle string
}

// change is what should become of a kind in the record.
type change int

const (
	// stillWatched: the client tries the kind though it is withheld, so it had it cached and is not blind.
	stillWatched change = iota + 1
	// works: a probe has listed it.
	works
	// caughtUp: the client has listed it.
	caughtUp
)

// note changes a suspect under the lock, after making one if there is room.
func (t *Tracker) note(who caller.Caller, list List, edit func(key, *suspect)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	list = list.clone()
	k := key{Client: clientOf(who), Collection: list.Collection}
	s := t.suspects[k]
	if s == nil {
		// Others leave room for Argo CD.
		if len(t.suspects) >= maxSuspects || len(t.suspects) >= maxSuspects/2 && !caller.IsArgoCD(k.Program) {
			return
		}
		s = &suspect{}
		t.suspects[k] = s
	}
	s.list, s.caller, s.seen = list, &who, time.Now()
	edit(k, s)
	t.notify()
}

// wantProbe asks for a probe, unless one is on its way or the last verdict is recent.
func (s *suspect) wantProbe(hanging bool) {
	// The client's own failures confirm a fault for a while.
	if s.verdict.Outcome == Unknown || s.verdict.Outcome == Works || time.Since(s.checked) > time.Minute {
		s.planProbe(hanging)
	}
}

func (s *suspect) planProbe(hanging bool) {
	if s.probeAt.IsZero() && s.probing == 0 {
		s.probeAt, s.hanging = time.Now().Add(max(blipPause, recheckPause-time.Since(s.probeEnded))), hanging
	}
}

// listBegan reports whether the list has been failing for this client.
func (t *Tracker) listBegan(r *http.Request, list List) (inDoubt bool) {
	var withheld []Withheld
	if isFromArgoCD(r) {
		withheld = t.withheld(r.Context())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.suspects)+len(withheld) == 0 {
		return false
	}
	k := key{Client: clientOf(caller.Of(r)), Collection: list.Collection}
	if s := t.suspects[k]; s != nil {
		s.tries++
		s.givenUpAt, inDoubt = time.Time{}, s.verdict.Outcome == Fails
		t.notify()
	}
	for _, w := range withheld {
		inDoubt = inDoubt || w.isEndedBy(k)
	}
	return inDoubt
}

// isEndedBy reports whether a client that lists k sees what w keeps from it. The CRD's versions may have changed meanwhile.
func (w Withheld) isEndedBy(k key) bool {
	return w.Client == k.Client && w.Namespace == k.Namespace && w.resource().GroupResource() == k.Resource.GroupResource() &&
		(w.Version == k.Resource.Version || !w.WorksSince.IsZero())
}

// listFailed notes a page that failed with status, or with none. client-go sends it again after retryAfter, if that is not 0.
func (t *Tracker) listFailed(who caller.Caller, list List, status int, retryAfter time.Duration) {
	t.note(who, list, func(k key, s *suspect) {
		s.wantProbe(false)
		if !caller.IsArgoCD(k.Program) {
			return
		}
		if s.givenUpAt = time.Now().Add(retryAfter + retryGap); retryAfter == 0 {
			s.streak++
		}
		if !isDenial(status) {
			t.propose(k, stillWatched)
		}
	})
}

func (t *Tracker) hangs(who caller.Caller, list List) {
	// A slow list with no page size may be the heaviest request that the API server has. If it hangs, it fails in the end.
	if list.Limit > 0 || t.config.APIs.MayBeAggregated(list.Resource.GroupVersion()) {
		t.note(who, list, func(_ key, s *suspect) { s.wantProbe(true) })
	}
}

func (t *Tracker) lacksVersion(who caller.Caller, list List) {
	t.note(who, list, func(_ key, s *suspect) { s.wantProbe(false) })
}

// watchFailed notes a watch that did not start, or that the API server ended at once.
func (t *Tracker) watchFailed(who caller.Caller, list List, began time.Time, cause string) {
	t.note(who, list, func(_ key, s *suspect) {
		if time.Since(s.lastFailedWatch) > failedWatchLife {
			s.firstFailedWatch = began
		}
		if s.lastFailedWatch, s.watchError = time.Now(), cause; s.watchesKeepFailing() {
			s.wantProbe(false)
		}
	})
}

// watchesKeepFailing allows for an API server that restarts, whose watches all fail for some seconds.
func (s *suspect) watchesKeepFailing() bool {
	return s.lastFailedWatch.Sub(s.firstFailedWatch) >= silence && time.Since(s.lastFailedWatch) < failedWatchLife
}

// watchStarted notes a watch that the API server has accepted. The caller holds the lock.
func (t *Tracker) watchStarted(who caller.Caller, collection Collection, withheld []Withheld) {
	k := key{Client: clientOf(who), Collection: collection}
	if s := t.suspects[k]; s != nil && s.verdict.Outcome == Fails {
		s.caller = &who
		s.planProbe(false)
	}
	// A list that was not inspected, such as one in protobuf, shows only now that it ended.
	for _, w := range withheld {
		if w.isEndedBy(k) {
			t.propose(w.key(), caughtUp)
			t.notify()
		}
	}
}

// wasOnlySlow overrules a probe that had less patience than the client.
func (t *Tracker) wasOnlySlow(who caller.Caller, list List) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.suspects, key{Client: clientOf(who), Collection: list.Collection})
	t.notify()
}

// listEnded notes that the client has listed a collection to its last page. It returns once the record says so.
func (t *Tracker) listEnded(ctx context.Context, who caller.Caller, collection Collection) {
	k := key{Client: clientOf(who), Collection: collection}
	withheld := t.withheld(ctx)
	var ended []key
	t.mu.Lock()
	if s := t.suspects[k]; s != nil && s.verdict.Outcome == Fails {
		delete(t.suspects, k)
	}
	for _, w := range withheld {
		if w.isEndedBy(k) {
			ended = append(ended, w.key())
			t.propose(w.key(), caughtUp)
		}
	}
	t.notify()
	t.mu.Unlock()
	for _, k := range ended {
		t.await(ctx, releasePatience, func() bool { return t.changes[k] == 0 })
	}
}

// propose keeps the weightier of two changes. The caller holds the lock.
func (t *Tracker) propose(k key, c change) { t.changes[k] = max(t.changes[k], c) }
