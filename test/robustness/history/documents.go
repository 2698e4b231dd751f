package history

import (
	"time"

	"breakwater.dev/breakwater/test/differential"
)

const (
	// slowUpstream is how long a replica waits for upstream before it may answer from memory.
	slowUpstream = 2 * time.Second
	// RecoveryBound is how soon after the last fault the documents are upstream's again.
	RecoveryBound = time.Minute
)

// neverOlderThanDirect requires every kind that a direct client saw before a read to be in its reply.
// Only a reply that admits to being stale may lag, and that needs a cause.
func neverOlderThanDirect(h *History, fail reporter) {
	for _, read := range h.Reads {
		if read.Document == nil || read.Document.ParseError != "" {
			continue
		}
		if read.Stale && !h.upstreamDisturbed(read.Span) && !h.upstreamSlow(read) {
			fail("%s was stale while upstream answered: %+v", read.Path, read.Call)
		}
		for _, kind := range h.Kinds {
			if read.covers(kind) && !read.Document.Has(kind.Name) && (kind.Permanent || !read.Stale) {
				fail("%s lacks %s, which a direct client saw at %v: %+v", read.Path, kind.Name, kind.Start, read.Call)
			}
		}
	}
}

// upstreamSlow reports whether this read, or one shortly before it on its replica, waited out upstream.
// A starved machine does that without any fault.
func (h *History) upstreamSlow(read Read) bool {
	for _, other := range h.Reads {
		if other.Replica == read.Replica && other.End-other.Start >= slowUpstream &&
			read.overlaps(Span{other.Start, other.End + slowUpstream}) {
			return true
		}
	}
	return false
}

func alwaysParseable(h *History, fail reporter) {
	for _, read := range h.Reads {
		if read.Document != nil && read.Document.ParseError != "" {
			fail("%s was refused by the client's parser: %s: %+v", read.Path, read.Document.ParseError, read.Call)
		}
	}
}

// documentsSurvive requires a running replica to serve a known caller through every fault.
func documentsSurvive(h *History, fail reporter) {
	for _, read := range h.Reads {
		if !read.OK() && !h.replicaDown(read.Call) {
			fail("a known caller did not get %s: %+v", read.Path, read.Call)
		}
	}
}

func argoKeepsItsCluster(h *History, fail reporter) {
	for _, sync := range h.Syncs {
		if !sync.Through.Succeeded(differential.ArgoLoads) {
			fail("Argo CD's engine lost the cluster on replica %d at %v: %s", sync.Replica, sync.Start, sync.Through[differential.ArgoLoads].Error)
		}
	}
}

func neverWorseThanDirect(h *History, fail reporter) {
	for _, sync := range h.Syncs {
		for _, regression := range differential.Regressions(sync.Direct, sync.Through) {
			fail("replica %d at %v: %s", sync.Replica, sync.Start, regression)
		}
	}
}

func sameAsUpstream(h *History, fail reporter) {
	for _, recovery := range h.Recoveries {
		if took := recovery.End - recovery.Start; recovery.Difference != "" || took > RecoveryBound {
			fail("replica %d was not upstream's equal within %v of %v (gave up or agreed after %v): %s",
				recovery.Replica, RecoveryBound, recovery.Start, took, recovery.Difference)
		}
	}
}

func neverSilent(h *History, fail reporter) {
	for _, read := range h.Reads {
		switch {
		case read.Document == nil:
		case len(read.Document.Withheld) > 0 && !read.Warned:
			fail("%s withholds %v without a warning: %+v", read.Path, read.Document.Withheld, read.Call)
		case h.upstreamCertainlyDown(read.Span) && !read.Stale:
			fail("%s came from memory without a warning: %+v", read.Path, read.Call)
		}
	}
	for _, notice := range h.Notices {
		if !notice.Complete() {
			fail("a fault was not made known in every way: %+v", notice)
		}
	}
}

func harmlessWhenGone(h *History, fail reporter) {
	for _, probe := range h.Probes {
		if probe.Error != "" && !h.upstreamDisturbed(probe.Span) {
			fail("a direct client failed although the API server was up: %+v", probe)
		}
	}
}
