package core

import (
	"time"

	"breakwater.dev/breakwater/internal/discovery"
)

// plan is what one pass should do.
type plan struct {
	watch                               bool
	checkView, checkIndex, checkVersion bool
	fetchDocuments, forgetDocuments     []discovery.Key

	buildCRDs, fetchGroups               []string
	fetchCRDDocuments, buildCRDDocuments []string

	// round is the round that is open after this pass, or that this pass completes.
	round      *round
	relistCRDs bool
	// roundErr is why the round cannot be completed for now.
	roundErr error
	// completeRound says that the round has all that it was waiting for.
	completeRound bool

	// wakeAt is when the next thing becomes due with no event, or zero.
	wakeAt time.Time

	now moment
}

// decide changes nothing, and depends on nothing but its arguments.
func decide(o *observed, now moment) *plan {
	p := &plan{now: now}
	p.checkView = p.isDue(&o.view.check, o.options.PollAPIs)
	p.decideDocuments(o)
	if !o.schemaWanted {
		return p
	}
	p.watch = !o.watching
	p.checkIndex = p.isDue(&o.index.check, o.options.PollRest)
	p.checkVersion = p.isDue(&o.version.check, o.options.PollRest)
	p.decideCRDs(o)
	p.decideGroups(o)
	p.decideCRDDocuments(o)
	p.decideRound(o)
	return p
}

// reached reports whether a time has come. If not, it asks for a pass at that time.
func (p *plan) reached(at time.Time) bool {
	if !p.now.at.Before(at) {
		return true
	}
	if p.wakeAt.IsZero() || at.Before(p.wakeAt) {
		p.wakeAt = at
	}
	return false
}

// onDemand is the interval of a check that runs only when it is asked for.
const onDemand = 0

// isDue reports whether a check should start. One that is polled is also tried again after a failure.
func (p *plan) isDue(c *check, interval time.Duration) bool {
	switch {
	case c.running:
		return false
	case c.pending(), interval != onDemand && c.err != nil:
		return p.reached(c.retryAt)
	}
	return interval != onDemand && p.reached(c.started.at.Add(interval))
}
