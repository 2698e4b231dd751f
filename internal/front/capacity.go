package front

import (
	"net/http"
	"runtime"
	runtimemetrics "runtime/metrics"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/fleetstatus"
)

const (
	// A watch that waits holds memory too. Beyond these bounds, its client does the waiting.
	maxWaitingWatches = 1000
	watchPatience     = 20 * time.Second
	// remeasureAfter is how old a measurement may be while watches wait. An idle process collects only every 2 minutes.
	remeasureAfter = 10 * time.Second
)

// capacity makes new watches wait while the process is short of memory. They are the one load that lasts.
type capacity struct {
	room int64
	// measure returns the memory in use at the last collection, and that collection's number.
	measure func() (bytes int64, collection uint64)
	short   func(client string)

	mu               sync.Mutex
	watches, waiting int
	// rest is what was in use at that collection, besides the watches.
	rest       int64
	collection uint64
	measured   time.Time
}

func measureMemory() (bytes int64, collection uint64) {
	samples := []runtimemetrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/gc/cycles/total:gc-cycles"}}
	runtimemetrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64()), samples[2].Value.Uint64()
}

// used needs the lock. It counts the watches that began or ended since the last collection, so
// that a burst cannot overshoot, and a watch that is renewed finds the room that it has just left.
func (c *capacity) used() int64 {
	watches := int64(c.watches) * fleetstatus.WatchBytes
	if bytes, collection := c.measure(); collection != c.collection || c.measured.IsZero() {
		c.rest, c.collection, c.measured = bytes-watches, collection, time.Now()
	}
	return c.rest + watches
}

func (c *capacity) report() fleetstatus.Capacity {
	c.mu.Lock()
	defer c.mu.Unlock()
	return fleetstatus.Capacity{Room: c.room, Used: c.used(), Watches: c.watches, Waiting: c.waiting}
}

// admit returns true once there is room for r, a watch. The caller must then call leave.
func (c *capacity) admit(r *http.Request) bool {
	if c.enter() {
		return true
	}
	c.short(r.RemoteAddr)
	defer c.addWaiting(-1)
	if c.addWaiting(1) > maxWaitingWatches {
		return false
	}
	for end := time.Now().Add(watchPatience); time.Now().Before(end) && delay.Sleep(r.Context(), wait.Jitter(time.Second/2, 1)); {
		if c.enter() {
			return true
		}
	}
	return false
}

func (c *capacity) enter() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	// However large the schemas are, watches get a part of the room.
	if c.used()+fleetstatus.WatchBytes <= c.room || int64(c.watches)*fleetstatus.WatchBytes < c.room/8 {
		c.watches++
		return true
	}
	if time.Since(c.measured) > remeasureAfter {
		c.measured = time.Now()
		go runtime.GC()
	}
	return false
}

func (c *capacity) leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used() // The last collection still saw this watch.
	c.watches--
}

func (c *capacity) addWaiting(n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting += n
	return c.waiting
}
