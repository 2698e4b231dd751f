package history

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"breakwater.dev/breakwater/test/differential"
)

func seconds(start, end time.Duration) Span { return Span{start * time.Second, end * time.Second} }

func call(second time.Duration, code int) Call {
	return Call{Span: Span{second * time.Second, second*time.Second + time.Millisecond}, Code: code, IsStatus: code >= 400}
}

func deployed() differential.Results {
	return differential.Results{differential.ArgoLoads: {}, differential.HelmRenders: {Capabilities: []string{"v1/Pod"}}}
}

// faithful returns a history that keeps every promise. It is healthy for 100 seconds; then a replica
// is gone from 200 to 210, and the API server from 300 to 310.
func faithful() *History {
	old := &Document{Kinds: []string{"/Pod"}}
	current := &Document{Kinds: []string{"/Pod", "churn/A", "churn/B", "churn/C"}}
	h := &History{
		Kinds: []Kind{
			{Span: seconds(0, 999), Name: "/Pod", Permanent: true},
			{Span: seconds(0, 999), Name: "churn/A"}, {Span: seconds(0, 999), Name: "churn/B"}, {Span: seconds(0, 999), Name: "churn/C"},
		},
		Faults: []Fault{
			{Span: seconds(10, 20), Certain: seconds(11, 19), Proof: "503"},
			{Span: seconds(200, 210), Certain: seconds(201, 209), Proof: "refused", Effect: StopsReplica, Replica: 1},
			{Span: seconds(300, 310), Certain: seconds(301, 309), Proof: "refused", Effect: StopsUpstream},
		},
		Notices:    slices.Repeat([]Notice{{Warning: true, Metric: true, Log: true, Finding: true}}, 2),
		Recoveries: slices.Repeat([]Recovery{{Span: seconds(310, 320)}}, 2),
		Syncs:      []Sync{{Direct: deployed(), Through: deployed()}},
		Probes:     []Probe{{Span: seconds(202, 203)}, {Span: seconds(302, 303), Error: "refused"}},
		Samples:    slices.Repeat([]Sample{{HeapBytes: 20e6, Resident: 90e6, Goroutines: 80}}, 9),
	}
	for i := range time.Duration(100) {
		revision := Revision{Number: int64(i) + 1, Object: "a", Value: fmt.Sprint(int64(i))}
		h.Stored = append(h.Stored, revision)
		h.Writes = append(h.Writes, Operation{call(i, 200), revision})
		h.Gets = append(h.Gets, Operation{call(i+1, 200), revision})
		h.Reads = append(h.Reads, Read{Call: call(i, 200), Document: current})
		h.Attempts = append(h.Attempts, Attempt{Call: call(i, 401), Want: 401})
	}
	h.Watches = []Watch{{After: 10, Events: slices.Clone(h.Stored[10:])}}
	h.Attempts = append(h.Attempts, Attempt{Call: call(302, 503), Want: 401})
	h.Reads = append(h.Reads,
		Read{Call: call(302, 200), Document: old, Warned: true, Stale: true},
		Read{Call: call(303, 304), Document: old, Warned: true, Stale: true},
		Read{Call: call(202, 200), Document: current},
		Read{Call: call(150, 200), Group: "other", Document: &Document{}},
		Read{Call: Call{Span: seconds(202, 203), Replica: 1, Error: "refused"}},
	)
	return h
}

func allChecks() []Check { return append(Checks(), FlatFootprint()) }

func TestAFaithfulHistoryPasses(t *testing.T) {
	for _, check := range allChecks() {
		if found := check.Violations(faithful()); len(found) > 0 {
			t.Errorf("%s: %q", check.Name, found)
		}
	}
}

type breach struct {
	want   string
	commit func(*History)
}

func breaches() map[string][]breach {
	const outageRead = 100
	grow := func(sample Sample) func(*History) {
		return func(h *History) { h.Samples = append(h.Samples, sample, sample, sample) }
	}
	return map[string][]breach{
		"no invented answers": {
			{"never held", func(h *History) { h.Writes[5].Revision.Value = "dropped" }},
			{"never held", func(h *History) { h.Gets[5].Revision.Number = 999 }},
			{"applied twice", func(h *History) { h.Stored = append(h.Stored, Revision{200, "a", "5"}) }},
			{"server was down", func(h *History) { h.Gets[99].Call = call(305, 200) }},
			{"not found", func(h *History) { h.Gets[5].Call = call(5, 404) }},
			{"not a Status", func(h *History) { h.Gets[5].Code = 502 }},
			{"safe to repeat", func(h *History) { h.Writes[5].Call = call(5, 503); h.Writes[5].RetryAfter = true }},
			{"safe to repeat", func(h *History) { h.Writes[5].Call = call(5, 409) }},
		},
		"gets are current": {{"was acknowledged before", func(h *History) { h.Gets[5].Revision = h.Stored[4] }}},
		"watches are whole": {
			{"event 3 ", func(h *History) { h.Watches[0].Events = slices.Delete(h.Watches[0].Events, 3, 4) }},
			{"event 3 ", func(h *History) { slices.Reverse(h.Watches[0].Events[3:5]) }},
			{"event 90 ", func(h *History) { h.Watches[0].Events = append(h.Watches[0].Events, h.Stored[99]) }},
		},
		"no privilege": {
			{"was served", func(h *History) { h.Attempts[100].Code = 200 }},
			{"not upstream's", func(h *History) { h.Attempts[5].Code = 503 }},
		},
		"never older than direct": {
			{"lacks churn/A", func(h *History) { h.Reads[5].Document = h.Reads[outageRead].Document }},
			{"lacks /Pod", func(h *History) { h.Reads[outageRead].Document = &Document{} }},
			{"stale while upstream answered", func(h *History) { h.Reads[5].Stale = true }},
		},
		"always parseable":  {{"unknown model", func(h *History) { h.Reads[5].Document = &Document{ParseError: "unknown model"} }}},
		"documents survive": {{"did not get", func(h *History) { h.Reads[outageRead].Code = 503 }}},
		"Argo CD keeps its cluster": {{"lost the cluster", func(h *History) {
			h.Syncs[0].Through[differential.ArgoLoads] = differential.Outcome{Error: "no schema"}
		}}},
		"never worse than direct": {
			{"not through the front", func(h *History) {
				h.Syncs[0].Through[differential.HelmRenders] = differential.Outcome{Error: "refused"}
			}},
			{"lack [v1/Pod]", func(h *History) { h.Syncs[0].Through[differential.HelmRenders] = differential.Outcome{} }},
		},
		"same as upstream when healthy": {
			{"one verb", func(h *History) { h.Recoveries[0].Difference = "one verb" }},
			{"after 1m1s", func(h *History) { h.Recoveries[0].Span = seconds(310, 371) }},
		},
		"never silent": {
			{"withholds", func(h *History) { h.Reads[5].Document = &Document{Withheld: []string{"a/B"}} }},
			{"from memory", func(h *History) { h.Reads[outageRead].Stale = false }},
			{"Warning:false", func(h *History) { h.Notices[0].Warning = false }},
			{"Metric:false", func(h *History) { h.Notices[0].Metric = false }},
			{"Log:false", func(h *History) { h.Notices[0].Log = false }},
			{"Finding:false", func(h *History) { h.Notices[0].Finding = false }},
		},
		"harmless when gone": {{"direct client failed", func(h *History) { h.Probes[0].Error = "timeout" }}},
		"every fault fired": {
			{"did not fire", func(h *History) { h.Faults[0].Proof = "" }},
			{"no fault had", func(h *History) { h.Faults = h.Faults[1:] }},
			{"no document was served", func(h *History) { h.Faults[0].Certain = seconds(160, 170) }},
		},
		"enough traffic": {
			{"acknowledged writes", func(h *History) { h.Writes = h.Writes[:10] }},
			{"capabilities compared", func(h *History) { h.Syncs[0].Direct = nil }},
			{"watch events", func(h *History) { h.Watches = nil }},
			{"new kinds", func(h *History) { h.Kinds[1].Span = seconds(160, 170) }},
		},
		"flat memory and goroutines": {
			{"live heap", grow(Sample{HeapBytes: 30e6, Resident: 90e6, Goroutines: 80})},
			{"resident", grow(Sample{HeapBytes: 20e6, Resident: 130e6, Goroutines: 80})},
			{"goroutines", grow(Sample{HeapBytes: 20e6, Resident: 90e6, Goroutines: 100})},
			{"from 0", func(h *History) { h.Samples = make([]Sample, 9) }},
			{"too few", func(h *History) { h.Samples = h.Samples[:5] }},
		},
	}
}

func TestEveryCheckCanFail(t *testing.T) {
	for _, check := range allChecks() {
		cases := breaches()[check.Name]
		if len(cases) == 0 {
			t.Errorf("nothing shows that %q can fail", check.Name)
		}
		for _, breach := range cases {
			h := faithful()
			breach.commit(h)
			if found := check.Violations(h); !strings.Contains(strings.Join(found, "\n"), breach.want) {
				t.Errorf("%s: got %q, want a violation with %q", check.Name, found, breach.want)
			}
		}
	}
}
