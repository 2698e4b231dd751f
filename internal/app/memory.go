package app

import (
	"context"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

const (
	trimInterval = 5 * time.Second
	// A heap under smallHeap counts as this size, so that a small process is not trimmed for every trifle.
	smallHeap = 64 << 20
)

// followContainerMemoryLimit makes Go collect garbage before the kernel would end the process.
// The memory budget for clients follows the same limit. GOMEMLIMIT takes precedence.
func followContainerMemoryLimit(ctx context.Context) {
	limit, err := memlimit.Set()
	klog.FromContext(ctx).V(1).Info("Go's memory limit", "bytes", limit, "err", err)
}

// trimWhenIdle calls trim once a burst of work is over, until ctx ends. An idle Go process
// would otherwise hold a build's garbage until its next periodic collection.
// Both thresholds follow the heap, since polling 500 idle clusters allocates as much as real work on one.
func trimWhenIdle(ctx context.Context, read func() heapUse, trim func()) {
	var atLastTick, atLastTrim uint64
	wait.UntilWithContext(ctx, func(context.Context) {
		heap := read()
		size := max(heap.live, smallHeap)
		idle, worthACollection := heap.allocated-atLastTick < size/8, heap.allocated-atLastTrim >= size/2
		if idle && worthACollection {
			trim()
			atLastTrim = heap.allocated
		}
		atLastTick = heap.allocated
	}, trimInterval)
}

// heapUse is in bytes. allocated is a running total.
type heapUse struct{ allocated, live uint64 }

func readHeapUse() heapUse {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(samples)
	return heapUse{allocated: samples[0].Value.Uint64(), live: samples[1].Value.Uint64()}
}
