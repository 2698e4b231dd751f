package hotloop

import "time"

const (
	// memorySeconds is how far back a rate looks.
	memorySeconds = 10
	// busyEvents in one second make it a busy second.
	busyEvents = 2
)

// rate counts events by the second. Seconds are measured from the first event
// after a silence, so that a short burst cannot straddle more than it fills.
type rate struct {
	origin time.Time
	second int
	// counts[0] is the current second, counts[1] the one before, and so on.
	counts [memorySeconds]int32
}

func (r *rate) advance(now time.Time) {
	if r.origin.IsZero() {
		return
	}
	second := int(now.Sub(r.origin) / time.Second)
	shift := min(second-r.second, memorySeconds)
	if shift <= 0 {
		return
	}
	copy(r.counts[shift:], r.counts[:])
	clear(r.counts[:shift])
	r.second = second
}

func (r *rate) add(now time.Time) {
	if r.within(now, memorySeconds) == 0 {
		*r = rate{origin: now}
	}
	r.counts[0]++
}

// within counts the events of the last seconds, the current one included.
func (r *rate) within(now time.Time, seconds int) int {
	r.advance(now)
	total := 0
	for _, count := range r.counts[:seconds] {
		total += int(count)
	}
	return total
}

// sustained reports whether that many recent seconds were busy. It looks at one
// more than it needs, as the current second may have only just begun.
func (r *rate) sustained(now time.Time, seconds int) bool {
	r.advance(now)
	busy := 0
	for _, count := range r.counts[:seconds+1] {
		if count >= busyEvents {
			busy++
		}
	}
	return busy >= seconds
}

func (r *rate) perSecond(now time.Time) float64 {
	total := r.within(now, memorySeconds)
	if total == 0 {
		return 0
	}
	forgotten := max(r.second+1-memorySeconds, 0)
	return float64(total) / max(now.Sub(r.origin).Seconds()-float64(forgotten), 1)
}
