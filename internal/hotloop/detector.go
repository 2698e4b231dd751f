package hotloop

import (
	"cmp"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/lru"

	"breakwater.dev/breakwater/internal/diagnose"
)

const (
	// maxCounters is how many recently changed objects are counted.
	maxCounters = 4096
	// maxHistories is how many are followed closely. Watched objects have extra
	// room, so that busy callers cannot hide them.
	maxHistories        = 128
	maxWatchedHistories = maxHistories + 64
	// An object gets a history once it has changed followAfter times in two seconds.
	followAfter = 3
)

// Ref names an object, whatever its API version.
type Ref struct {
	Group, Resource, Namespace, Name string
}

// Object is an API object, typed or unstructured.
type Object interface {
	metav1.Object
	runtime.Object
}

// Caller tells one writer from another.
type Caller struct {
	// Identity is a hash of its credentials.
	Identity uint64
	Manager  string
	// Subresource is "status" or empty. A controller's status reports and its
	// changes to the spec are separate streams, and only one may be looping.
	Subresource string
}

// Write is a forwarded update or patch.
type Write struct {
	Object Ref
	Caller Caller
}

// Detector finds loops. It is safe for concurrent use, and its memory is bounded.
type Detector struct {
	seed maphash.Seed

	mu        sync.Mutex
	counters  *lru.Cache
	histories map[Ref]*history
	swept     time.Time
}

// counter is all that is kept of an object that seldom changes.
// events come from a watch and writes from callers. One change may be in both.
type counter struct{ events, writes rate }

// NewDetector returns a Detector that has seen nothing.
func NewDetector() *Detector {
	return &Detector{seed: maphash.MakeSeed(), counters: lru.New(maxCounters), histories: map[Ref]*history{}}
}

// Changed takes a watch event for a new version of an object, which it neither keeps nor alters.
func (d *Detector) Changed(kind Kind, object Object) {
	ref := Ref{Group: kind.Group, Resource: kind.Resource, Namespace: object.GetNamespace(), Name: object.GetName()}
	if !d.countEvent(ref, kind.Name) {
		return
	}
	v, err := newVersion(d.seed, object, object.GetManagedFields())
	if err != nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if h := d.histories[ref]; h != nil {
		h.record(time.Now(), v)
	}
}

func (d *Detector) countEvent(ref Ref, kind string) (examine bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	h := d.count(now, ref, maxWatchedHistories, func(c *counter) *rate { return &c.events })
	if h == nil {
		return false
	}
	h.kind = kind
	if h.events.sustained(now, reportAfter) {
		h.lastLooping = now
	}
	return sample(&h.samples, now)
}

// Wrote counts a write that succeeded, and reports whether to pass its result to [Detector.Examine].
func (d *Detector) Wrote(w Write) (examine bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	h := d.count(now, w.Object, maxHistories, func(c *counter) *rate { return &c.writes })
	if h == nil {
		return false
	}
	caller := h.caller(now, w.Caller)
	return caller != nil && sample(&caller.samples, now)
}

// Knows reports whether this caller's recent writes to the object have been examined.
func (d *Detector) Knows(w Write) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	h := d.histories[w.Object]
	return h != nil && h.callers[w.Caller] != nil && !h.expired(time.Now())
}

// Sent is what a write's request shows.
type Sent struct {
	// Apply is true for a server-side apply.
	Apply bool
	// Read holds the managedFields that the caller had read, if it sent them. They name a rival that no watch shows.
	Read []metav1.ManagedFieldsEntry
}

// Examine takes the object that a write returned.
func (d *Detector) Examine(w Write, sent Sent, result Object) {
	v, err := newVersion(d.seed, result, result.GetManagedFields())
	if err != nil {
		return
	}
	var before *snapshot
	if len(sent.Read) > 0 {
		before = &newOwnedVersion(d.seed, sent.Read).snapshot
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	h := d.histories[w.Object]
	if h == nil {
		return
	}
	caller := h.callers[w.Caller]
	if caller == nil || !caller.changed(now, w.Caller, sent.Apply, result, v) {
		return
	}
	if !h.watched(now) {
		if before != nil {
			h.note(now, v.since(*before))
		}
		h.record(now, v)
		h.kind = cmp.Or(shorten(result.GetObjectKind().GroupVersionKind().Kind), h.kind)
	}

	content := v.content
	if w.Caller.Subresource != "" {
		content += v.status
	}
	// Rivals that write a fresh value each time, such as a certificate, never repeat themselves.
	contested := h.takeovers.within(now, memorySeconds) >= reportAfter && h.rivals[w.Caller.Manager].count > 1
	if !caller.repeated(content) && !contested {
		return
	}
	caller.repeats.add(now)
	h.managers.add(now, w.Caller.Manager)
	if now.Sub(caller.confirmed) < reportedFor || caller.repeats.sustained(now, confirmAfter) {
		caller.confirmed, h.lastLooping = now, now
	} else if caller.repeats.sustained(now, reportAfter) {
		h.lastLooping = now
	}
}

// Confirmed returns the loop that a write's caller has been keeping up for longer than any burst.
func (d *Detector) Confirmed(w Write) (diagnose.WriteLoop, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	h := d.histories[w.Object]
	if h == nil || h.callers[w.Caller] == nil || now.Sub(h.callers[w.Caller].confirmed) >= reportedFor {
		return diagnose.WriteLoop{}, false
	}
	return describe(now, w.Object, h), true
}

// Loops returns the loops that are going on, in a steady order.
func (d *Detector) Loops() []diagnose.WriteLoop { return d.loops(0) }

// Fights returns the loops in which field managers keep taking a field from each other. It is for kinds
// whose objects may be busy for good reason, and needs no more than the metadata in [Detector.Changed].
func (d *Detector) Fights() []diagnose.WriteLoop { return d.loops(reportAfter * busyEvents) }

func (d *Detector) loops(minTakeovers int) []diagnose.WriteLoop {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	d.forget(now)
	var loops []diagnose.WriteLoop
	for ref, h := range d.histories {
		if h.looping(now) && h.takeovers.within(now, memorySeconds) >= minTakeovers {
			loops = append(loops, describe(now, ref, h))
		}
	}
	slices.SortFunc(loops, func(a, b diagnose.WriteLoop) int {
		return cmp.Or(cmp.Compare(a.Object.String(), b.Object.String()), cmp.Compare(a.Object.Group, b.Object.Group))
	})
	return loops
}

func describe(now time.Time, ref Ref, h *history) diagnose.WriteLoop {
	return diagnose.WriteLoop{
		Object:   diagnose.Object{Group: ref.Group, Kind: h.kind, Resource: ref.Resource, Namespace: ref.Namespace, Name: ref.Name},
		Rate:     math.Round(10*max(h.events.perSecond(now), h.writes.perSecond(now))) / 10,
		Managers: h.managers.frequent(),
		Fields:   h.fields.frequent(),
	}
}

// count adds a change to one of an object's rates. It returns the object's history, and starts one if the
// object has become busy and there are fewer than room. Otherwise it returns nil.
func (d *Detector) count(now time.Time, ref Ref, room int, rateOf func(*counter) *rate) *history {
	if h := d.histories[ref]; h != nil {
		rateOf(&h.counter).add(now)
		return h
	}
	known, _ := d.counters.Get(ref)
	c, found := known.(*counter)
	if !found {
		c = &counter{}
		d.counters.Add(ref, c)
	}
	rateOf(c).add(now)
	if rateOf(c).within(now, 2) < followAfter {
		return nil
	}
	// While there is no room, every write to a busy object comes here.
	if now.Sub(d.swept) >= time.Second {
		d.forget(now)
	}
	if len(d.histories) >= room {
		return nil
	}
	d.counters.Remove(ref)
	h := &history{since: now, counter: *c, managers: nameCounts{}, rivals: nameCounts{}, fields: nameCounts{}, callers: map[Caller]*callerHistory{}}
	d.histories[ref] = h
	return h
}

func (d *Detector) forget(now time.Time) {
	d.swept = now
	maps.DeleteFunc(d.histories, func(_ Ref, h *history) bool { return h.expired(now) })
}
