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
	// An interval that allocates less than quietBytes counts as idle.
	quietBytes = 8 << 20
	// trimBytes is how much must be allocated before another trim is worth a collection.
	trimBytes = 32 << 20
)

// followContainerMemoryLimit makes Go collect garbage before the kernel would end the process.
// The memory budget for clients follows the same limit. GOMEMLIMIT takes precedence.
func followContainerMemoryLimit(ctx context.Context) {
	limit, err := memlimit.Set()
	klog.FromContext(ctx).V(1).Info("Go's memory limit", "bytes", limit, "err", err)
}

// trimWhenIdle calls trim once a burst of work is over, until ctx ends. An idle Go process
// would otherwise hold a build's garbage until its next periodic collection.
// allocated returns a running total of bytes.
func trimWhenIdle(ctx context.Context, allocated func() uint64, trim func()) {
	var atLastTick, atLastTrim uint64
	wait.UntilWithContext(ctx, func(context.Context) {
		total := allocated()
		if total-atLastTick < quietBytes && total-atLastTrim >= trimBytes {
			trim()
			atLastTrim = total
		}
		atLastTick = total
	}, trimInterval)
}

func heapAllocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
