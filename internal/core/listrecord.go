package core

import (
	"time"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/lists"
)

// listState is what is known of one caller's lists of one collection.
type listState int

const (
	// suspected: a list looked failed, and has yet to be repeated.
	suspected listState = iota
	working
	failing
	forbidden
	unwatchable
	// remembered: Argo CD was given the kind from memory, without list and watch.
	remembered
	// recovered: it works again, after Argo CD was steered away from it.
	recovered
)

type listKey struct {
	lists.Collection
	caller caller.ID
}

// listCaller is a caller without its credentials.
type listCaller struct {
	id               caller.ID
	account, program string
}

func listCallerOf(who caller.Caller) listCaller {
	return listCaller{id: who.ID, account: who.Account(), program: who.Program}
}

// resembles reports whether two callers are probably one, before and after a token was rotated. That grants
// nothing: it only makes Breakwater repeat a list with the new credentials, and their own verdict counts.
func (a listCaller) resembles(b listCaller) bool {
	return a.id == b.id || a.account == b.account && (a.account != "" || a.program == b.program)
}

type listRecord struct {
	listCaller
	limit   int64
	state   listState
	verdict lists.Verdict
	// storedVersion is set if all objects of the CRD were stored in one version at the last verdict.
	storedVersion string
	// since is when the state began, and seen is when there was last evidence of it.
	since, seen time.Time
	// steered says that Argo CD may have stopped watching the kind. watchedAgain is when it started again.
	steered      bool
	watchedAgain time.Time

	// inherited says that the state was copied from a caller that this one resembles, and has yet to be verified.
	inherited bool

	probe check
	// hanging says that the caller's own list was still open when the probe was asked for.
	hanging bool
	// waitUntil is when discovery stops waiting for the probe.
	waitUntil time.Time
	// offeredAt is when a request of the same program last offered its credentials.
	offeredAt time.Time
}

func (r *listRecord) become(state listState, now time.Time) {
	if r.seen = now; r.state != state || r.since.IsZero() {
		r.state, r.since, r.watchedAgain = state, now, time.Time{}
	}
}
