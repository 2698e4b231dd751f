package history

import (
	"fmt"
	"slices"

	"breakwater.dev/breakwater/test/differential"
)

type reporter func(format string, args ...any)

// A Check is one thing that must hold for a whole history.
type Check struct {
	Name string
	run  func(*History, reporter)
}

// Violations describes each place where the history breaks the check.
func (c Check) Violations(h *History) []string {
	var found []string
	c.run(h, func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) })
	return found
}

// Checks returns the promises, and the conditions under which a run says anything about them.
func Checks() []Check {
	return []Check{
		{"no invented answers", noInventedAnswers},
		{"gets are current", getsAreCurrent},
		{"watches are whole", watchesAreWhole},
		{"no privilege", noPrivilege},
		{"never older than direct", neverOlderThanDirect},
		{"always parseable", alwaysParseable},
		{"documents survive", documentsSurvive},
		{"Argo CD keeps its cluster", argoKeepsItsCluster},
		{"same as upstream when healthy", sameAsUpstream},
		{"never silent", neverSilent},
		{"harmless when gone", harmlessWhenGone},
		{"never worse than direct", neverWorseThanDirect},
		{"every fault fired", everyFaultFired},
		{"enough traffic", enoughTraffic},
	}
}

func everyFaultFired(h *History, fail reporter) {
	for _, effect := range []Effect{BreaksOneAPI, StopsUpstream, StopsReplica} {
		if !slices.ContainsFunc(h.Faults, func(f Fault) bool { return f.Effect == effect }) {
			fail("no fault had effect %d", effect)
		}
	}
	for _, fault := range h.Faults {
		if fault.Proof == "" {
			fail("%s at %v did not fire", fault.Name, fault.Start)
		}
		if !slices.ContainsFunc(h.Reads, func(r Read) bool { return r.OK() && r.overlaps(fault.Certain) }) {
			fail("no document was served during %s at %v", fault.Name, fault.Start)
		}
	}
}

// A Tally counts one sort of evidence.
type Tally struct {
	What         string
	Count, Least int
}

// Tallies counts the evidence that the checks rest on. The least is a small part of a short run's.
func (h *History) Tallies() []Tally {
	var events int
	for _, watch := range h.Watches {
		events += len(watch.Events)
	}
	return []Tally{
		{"acknowledged writes", count(h.Writes, Operation.OK), 50},
		{"answered gets", count(h.Gets, Operation.OK), 50},
		{"watch events", events, 50},
		{"current documents", count(h.Reads, func(r Read) bool { return r.OK() && !r.Stale }), 50},
		{"documents in an outage", count(h.Reads, func(r Read) bool { return r.OK() && h.upstreamCertainlyDown(r.Span) }), 2},
		{"new kinds looked for", count(h.Kinds, h.lookedFor), 3},
		{"refusals", count(h.Attempts, func(a Attempt) bool { return a.Code == a.Want }), 30},
		{"attempts in an outage", count(h.Attempts, func(a Attempt) bool { return h.upstreamCertainlyDown(a.Span) }), 1},
		{"direct requests with a replica gone", count(h.Probes, h.duringReplicaFault), 1},
		{"notices", len(h.Notices), 2},
		{"Argo CD syncs", len(h.Syncs), 1},
		{"capabilities compared with direct ones", count(h.Syncs, func(s Sync) bool { return len(s.Direct[differential.HelmRenders].Capabilities) > 0 }), 1},
		{"recoveries", len(h.Recoveries), 2},
	}
}

func (h *History) lookedFor(kind Kind) bool {
	return !kind.Permanent && slices.ContainsFunc(h.Reads, func(r Read) bool { return r.OK() && !r.Stale && r.covers(kind) })
}

func (h *History) duringReplicaFault(probe Probe) bool {
	return probe.Error == "" && slices.ContainsFunc(h.Faults, func(f Fault) bool {
		return f.Effect == StopsReplica && probe.overlaps(f.Certain)
	})
}

func enoughTraffic(h *History, fail reporter) {
	for _, tally := range h.Tallies() {
		if tally.Count < tally.Least {
			fail("only %d %s, want at least %d", tally.Count, tally.What, tally.Least)
		}
	}
}

func count[T any](items []T, matches func(T) bool) int {
	var n int
	for _, item := range items {
		if matches(item) {
			n++
		}
	}
	return n
}

// FlatFootprint is the check that only a long run can make. It compares the median of the
// samples' last third with that of their first third.
func FlatFootprint() Check {
	return Check{"flat memory and goroutines", func(h *History, fail reporter) {
		third := len(h.Samples) / 3
		if third < 2 {
			fail("%d samples are too few to show a trend", len(h.Samples))
			return
		}
		for _, gauge := range []struct {
			name  string
			of    func(Sample) float64
			slack float64
		}{
			{"live heap", func(s Sample) float64 { return s.HeapBytes }, 2 << 20},
			{"resident memory", func(s Sample) float64 { return s.Resident }, 16 << 20},
			{"goroutines", func(s Sample) float64 { return s.Goroutines }, 5},
		} {
			early, late := median(h.Samples[:third], gauge.of), median(h.Samples[len(h.Samples)-third:], gauge.of)
			if early == 0 || late > early*1.1+gauge.slack {
				fail("%s went from %.0f to %.0f", gauge.name, early, late)
			}
		}
	}}
}

func median(samples []Sample, of func(Sample) float64) float64 {
	var values []float64
	for _, sample := range samples {
		values = append(values, of(sample))
	}
	slices.Sort(values)
	return values[len(values)/2]
}
