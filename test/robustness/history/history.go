// Package history records what agents saw during a robustness run, and checks the record
// against Breakwater's promises afterwards. It does no I/O, so each check can be shown to fail.
package history

import (
	"slices"
	"strings"
	"time"

	"breakwater.dev/breakwater/test/differential"
)

// A Span is a stretch of the run, in time since its start on one monotonic clock.
type Span struct{ Start, End time.Duration }

func (s Span) overlaps(other Span) bool { return s.Start <= other.End && other.Start <= s.End }
func (s Span) within(other Span) bool   { return other.Start <= s.Start && s.End <= other.End }

// A Call is one request to one replica.
type Call struct {
	Span
	Replica    int
	Code       int    // Zero if no whole reply came.
	Error      string // Why none came, or the body of a refusal.
	IsStatus   bool   // The refusal is a Kubernetes Status.
	RetryAfter bool
}

// OK reports a 2xx reply, or a 304 for a document that the agent already holds.
func (c Call) OK() bool { return c.Code/100 == 2 || c.Code == 304 }

// A Document is a discovery or OpenAPI reply as the real client parsers saw it.
// Reads of the same bytes share one.
type Document struct {
	ParseError string
	Kinds      []string // Sorted; each is "group/Kind".
	Withheld   []string // The test's kinds that discovery offers without list and watch.
}

// Has reports whether the document holds a kind.
func (d *Document) Has(kind string) bool {
	_, found := slices.BinarySearch(d.Kinds, kind)
	return found
}

// A Read is a request for a document by a caller who may have it.
type Read struct {
	Call
	Path     string
	Group    string    // The one API group that the path covers, if it does not cover all.
	Document *Document // Nil unless the call is OK.
	Warned   bool
	Stale    bool // A warning admits that upstream could not be asked.
}

func (r Read) covers(kind Kind) bool {
	return r.within(kind.Span) && (r.Group == "" || strings.HasPrefix(kind.Name, r.Group+"/"))
}

// A Kind is a kind that a direct client saw in discovery, from then until its removal was requested.
type Kind struct {
	Span
	Name      string
	Permanent bool // It was there before the replicas started, so not even a stale reply may lack it.
}

// A Revision is one version of one object. Every write carries a value of its own.
type Revision struct {
	Number int64
	Object string
	Value  string
}

// An Operation is a write or a get. A failed write has a Revision without a Number.
type Operation struct {
	Call
	Revision Revision
}

// A Watch is one watch stream, from its start to its end.
type Watch struct {
	Replica int
	After   int64
	Events  []Revision
}

// An Attempt is a request that upstream refuses with the status Want.
type Attempt struct {
	Call
	Caller string
	Path   string
	Want   int
}

// An Effect is what a fault takes away.
type Effect int

// The effects.
const (
	BreaksOneAPI Effect = iota
	StopsUpstream
	StopsReplica
)

// A Fault spans from just before its injection until its victim is back.
type Fault struct {
	Span
	Name    string
	Effect  Effect
	Replica int    // The victim, for StopsReplica.
	Proof   string // What a direct client saw of it. Empty if it did not fire.
	Certain Span   // From the proof until healing began.
}

// A Notice is how one replica made a fault known.
type Notice struct {
	Fault                         string
	Replica                       int
	Warning, Metric, Log, Finding bool
}

// Complete reports whether the fault was made known in every way.
func (n Notice) Complete() bool { return n.Warning && n.Metric && n.Log && n.Finding }

// A Recovery compares one replica with a healthy upstream until they agree or time is up.
type Recovery struct {
	Span
	Replica    int
	Difference string
}

// A Sync is the real clients deploying directly, and then through one replica.
type Sync struct {
	Span
	Replica         int
	Direct, Through differential.Results
}

// A Probe is a direct request, which must not depend on any replica.
type Probe struct {
	Span
	Error string
}

// A Sample is the footprint of the replica that is never killed, taken when the cluster is healthy.
type Sample struct {
	At         time.Duration
	HeapBytes  float64 // Live, after a collection.
	Resident   float64
	Goroutines float64
}

// A History is the whole record of a run.
type History struct {
	Stored     []Revision // From etcd itself, in order.
	Writes     []Operation
	Gets       []Operation
	Watches    []Watch
	Reads      []Read
	Kinds      []Kind
	Attempts   []Attempt
	Faults     []Fault
	Notices    []Notice
	Recoveries []Recovery
	Syncs      []Sync
	Probes     []Probe
	Samples    []Sample
}

// reconnectAllowance is how long after an outage a replica may still be backing off.
const reconnectAllowance = 15 * time.Second

func (h *History) upstreamDisturbed(s Span) bool {
	return slices.ContainsFunc(h.Faults, func(f Fault) bool {
		return f.Effect == StopsUpstream && s.overlaps(Span{f.Start, f.End + reconnectAllowance})
	})
}

func (h *History) upstreamCertainlyDown(s Span) bool {
	return slices.ContainsFunc(h.Faults, func(f Fault) bool {
		return f.Effect == StopsUpstream && s.within(f.Certain)
	})
}

func (h *History) replicaDown(c Call) bool {
	return slices.ContainsFunc(h.Faults, func(f Fault) bool {
		return f.Effect == StopsReplica && f.Replica == c.Replica && c.overlaps(f.Span)
	})
}
