package app

import (
	"context"
	"runtime/metrics"
	"time"
)

const (
	trimInterval = 5 * time.Second
	// An interval that allocates less than quietBytes counts as idle.
	quietBytes = 8 << 20
	// trimBytes is how much must be allocated before another trim is worth a collection.
	trimBytes = 32 << 20
)

// trimWhenIdle calls trim once a burst of work is over, until ctx ends. A build leaves as much
// garbage as the documents take, and an idle Go process would hold that for minutes.
// allocated returns a running total of bytes.
func trimWhenIdle(ctx context.Context, allocated func() uint64, trim func()) {
	ticker := time.NewTicker(trimInterval)
	defer ticker.Stop()
	var atLastTick, atLastTrim uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		total := allocated()
		if total-atLastTick < quietBytes && total-atLastTrim >= trimBytes {
			trim()
			atLastTrim = total
		}
		atLastTick = total
	}
}

func heapAllocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
