package hotloop

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// A loop is reported once it has had reportAfter busy seconds, and its caller may be
	// slowed once it has had confirmAfter. Whatever is shorter is a burst.
	reportAfter  = 4
	confirmAfter = 6
	// reportedFor is how long a loop outlives its last sign. It spans several damped writes.
	reportedFor = memorySeconds * time.Second
	// samplesPerSecond bounds the work for one object. The samples are
	// consecutive, since every other version of a loop looks the same.
	samplesPerSecond = 6
	// busyFollowedFor is how long an object that is only busy keeps its history.
	busyFollowedFor = 30 * time.Second

	maxCallers = 8
	maxNames   = 32
	// namesReported bounds the managers and the fields of one loop.
	namesReported = 5
)

// history follows an object that changes often.
type history struct {
	since time.Time
	kind  string
	counter
	samples rate
	// takeovers counts the changes in which one field manager took a field from another.
	takeovers rate
	// lastLooping is when the object was last seen looping.
	lastLooping time.Time

	last                     *snapshot
	managers, rivals, fields nameCounts
	callers                  map[Caller]*callerHistory
}

// callerHistory follows one caller's writes to one object.
type callerHistory struct {
	samples, repeats rate
	// These describe the last result, and stamped is when its manager's time last moved.
	resourceVersion     string
	status              uint64
	generation, written int64
	stamped             time.Time
	// results are the contents that its last writes left behind.
	results []uint64
	// confirmed is when it last repeated itself as part of a confirmed loop.
	confirmed time.Time
}

func (h *history) looping(now time.Time) bool { return now.Sub(h.lastLooping) < reportedFor }

func (h *history) expired(now time.Time) bool {
	quiet := h.events.within(now, memorySeconds)+h.writes.within(now, memorySeconds) == 0
	return !h.looping(now) && (quiet || now.Sub(h.since) > busyFollowedFor)
}

func (h *history) watched(now time.Time) bool { return h.events.within(now, memorySeconds) > 0 }

// record notes the next version of the object.
func (h *history) record(now time.Time, v *version) {
	if h.last != nil {
		h.note(now, v.since(*h.last))
	}
	last := v.snapshot
	h.last = &last
}

func (h *history) note(now time.Time, diff difference) {
	h.managers.add(now, diff.managers...)
	h.fields.add(now, diff.fields...)
	if len(diff.rivals) > 0 {
		h.rivals.add(now, diff.rivals...)
		h.takeovers.add(now)
	}
}

// caller returns the history of a caller, or nil if too many others are active.
func (h *history) caller(now time.Time, id Caller) *callerHistory {
	if known := h.callers[id]; known != nil {
		return known
	}
	maps.DeleteFunc(h.callers, func(_ Caller, c *callerHistory) bool { return c.samples.within(now, memorySeconds) == 0 })
	if len(h.callers) >= maxCallers {
		return nil
	}
	h.callers[id] = &callerHistory{}
	return h.callers[id]
}

// sample reports whether this second has room for another sample, and takes it.
func sample(samples *rate, now time.Time) bool {
	if samples.within(now, 1) >= samplesPerSecond {
		return false
	}
	samples.add(now)
	return true
}

// changed reports whether a write changed the object, as far as its result shows.
func (c *callerHistory) changed(now time.Time, id Caller, apply bool, result Object, v *version) bool {
	before := *c
	c.resourceVersion, c.generation = shorten(result.GetResourceVersion()), result.GetGeneration()
	stamp := v.lastWrites[writer{id.Manager, id.Subresource != ""}]
	c.status, c.written = v.status, stamp.time
	if c.written != before.written {
		c.stamped = now
	}
	if c.resourceVersion == before.resourceVersion {
		return false
	}
	// A manager's time counts whole seconds, so it moves only now and then.
	stamped := now.Sub(c.stamped) < 2*time.Second
	// During a rollout an operator applies the same spec at each change of the status.
	// Those changes explain the new resourceVersion, unless something shows a change of its own.
	onlyStatus := id.Subresource == "" && c.status != before.status && c.generation == before.generation
	return stamped || !onlyStatus && (!apply || !stamp.applied)
}

// repeated reports whether a write left content that one of the caller's last writes left.
func (c *callerHistory) repeated(content uint64) bool {
	if slices.Contains(c.results, content) {
		return true
	}
	c.results = append(c.results[max(len(c.results)-2*samplesPerSecond, 0):], content)
	return false
}

// nameCounts counts how often names come up in an object's changes.
type nameCounts map[string]mentions

type mentions struct {
	count int
	last  time.Time
}

func (t nameCounts) add(now time.Time, names ...string) {
	maps.DeleteFunc(t, func(_ string, m mentions) bool { return now.Sub(m.last) > 2*reportedFor })
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		name = shorten(name)
		if m, known := t[name]; known || len(t) < maxNames {
			t[name] = mentions{m.count + 1, now}
		}
	}
}

// frequent returns the commonest names, sorted. One mention is a bystander's.
func (t nameCounts) frequent() []string {
	var names []string
	for name, m := range t {
		if m.count > 1 {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(t[b].count-t[a].count, cmp.Compare(a, b)) })
	names = names[:min(len(names), namesReported)]
	slices.Sort(names)
	return names
}
