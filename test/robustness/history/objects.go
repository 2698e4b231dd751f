package history

import (
	"cmp"
	"net/http"
	"slices"
)

// noInventedAnswers holds every reply about an object against what etcd stored.
func noInventedAnswers(h *History, fail reporter) {
	stored := map[string]Revision{}
	for _, revision := range h.Stored {
		if first, twice := stored[revision.Value]; twice {
			fail("write %q was applied twice, at revisions %d and %d", revision.Value, first.Number, revision.Number)
		}
		stored[revision.Value] = revision
	}
	for _, op := range slices.Concat(h.Writes, h.Gets) {
		switch {
		case op.OK() && stored[op.Revision.Value] != op.Revision:
			fail("etcd never held the object in %+v", op)
		case op.OK() && h.upstreamCertainlyDown(op.Span):
			fail("an object was served while the API server was down: %+v", op)
		case op.Code == http.StatusNotFound:
			fail("an object that is never deleted was not found: %+v", op)
		case !op.OK() && op.Code != 0 && !op.IsStatus:
			fail("a refusal is not a Status: %+v", op)
		}
	}
	for _, write := range h.Writes {
		_, applied := stored[write.Revision.Value]
		if applied && !write.OK() && (write.RetryAfter || write.Code/100 == 4) {
			fail("a write that took effect was answered as safe to repeat: %+v", write)
		}
	}
}

// getsAreCurrent requires a get to see every write that was acknowledged before it began.
func getsAreCurrent(h *History, fail reporter) {
	acknowledged := slices.DeleteFunc(slices.Clone(h.Writes), func(w Operation) bool { return !w.OK() })
	slices.SortFunc(acknowledged, func(a, b Operation) int { return cmp.Compare(a.End, b.End) })
	gets := slices.SortedFunc(slices.Values(h.Gets), func(a, b Operation) int { return cmp.Compare(a.Start, b.Start) })
	newest := map[string]int64{}
	for _, get := range gets {
		for ; len(acknowledged) > 0 && acknowledged[0].End < get.Start; acknowledged = acknowledged[1:] {
			revision := acknowledged[0].Revision
			newest[revision.Object] = max(newest[revision.Object], revision.Number)
		}
		if want := newest[get.Revision.Object]; get.OK() && get.Revision.Number < want {
			fail("revision %d was acknowledged before %+v", want, get)
		}
	}
}

// watchesAreWhole requires each stream to be a stretch of etcd's history, with no gap and in order.
func watchesAreWhole(h *History, fail reporter) {
	for _, watch := range h.Watches {
		first, _ := slices.BinarySearchFunc(h.Stored, watch.After+1, func(r Revision, number int64) int {
			return cmp.Compare(r.Number, number)
		})
		for i, event := range watch.Events {
			if first+i >= len(h.Stored) || h.Stored[first+i] != event {
				fail("replica %d: event %d of the watch after revision %d is %+v, which is not what etcd stored next",
					watch.Replica, i, watch.After, event)
				break
			}
		}
	}
}

// noPrivilege requires upstream's own refusal, or any failure while there is nobody to ask.
func noPrivilege(h *History, fail reporter) {
	for _, attempt := range h.Attempts {
		switch {
		case attempt.OK():
			fail("a caller who must be refused was served: %+v", attempt)
		case attempt.Code == http.StatusServiceUnavailable && attempt.End-attempt.Start >= slowUpstream:
			// A starved API server counts as one that is down.
		case attempt.Code != attempt.Want && !h.upstreamDisturbed(attempt.Span) && !h.replicaDown(attempt.Call):
			fail("the refusal is not upstream's: %+v", attempt)
		}
	}
}
