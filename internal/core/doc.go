// Package core keeps one cluster's discovery and OpenAPI documents current.
//
//	watches, fetches, ──► observed ──► decide ──► plan ──► jobs, which report back
//	forwarded lists           │
//	                          └──► served (immutable) ──► requests only read
//
// One loop, in reconciler.go, alone changes [observed]. Everything else tells it what happened, as an event.
// After each batch of events, [decide] says what to fetch, build, repeat or forget. It is a pure function of
// what has been observed and the time. Slow work runs beside the loop, so a backend that hangs holds up no pass.
//
// A request takes a [moment] when it arrives, says which documents it needs, and waits until the published
// value shows a check that began after that moment. Requests that arrive during one check share the next.
//
// Each subject has a file for its state and decisions, and where it needs them one for its jobs and one for
// its replies: documents (discovery), crds and groups (the sources of v2), round (joining them), v3, and lists.
package core
