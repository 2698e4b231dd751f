package fleet

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/fleetstatus"
)

const (
	// startSlots is the size of each of the two sets of slots.
	startSlots = 4
	// maxStartTime is how long a slow cluster can keep others waiting. It then goes on starting without a slot.
	maxStartTime = 15 * time.Second
)

// startGate bounds the clusters that start at once. A start holds tens of megabytes of
// schemas, and after a restart every cluster's watches come back within a second.
type startGate struct {
	// reserved is for clusters whose documents have been asked for, so that they need not queue behind all the rest.
	shared, reserved chan struct{}
	memoryIsShort    func() bool
}

func newStartGate(memoryIsShort func() bool) startGate {
	return startGate{shared: make(chan struct{}, startSlots), reserved: make(chan struct{}, startSlots), memoryIsShort: memoryIsShort}
}

// take returns when it is a session's turn to start. Until then its clients get the API server's documents, if those are good.
func (g startGate) take(ctx context.Context, s *session) {
	slot := g.await(ctx, s)
	if slot == nil {
		return
	}
	// It keeps the slot meanwhile, so that few start at once when there is room again.
	for g.memoryIsShort() && ctx.Err() == nil {
		delay.Sleep(ctx, time.Second)
	}
	go func() {
		defer func() { <-slot }()
		// However it ends, the slot is free.
		_ = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, maxStartTime, false, func(context.Context) (bool, error) {
			state, _ := s.upstream.State()
			return state != fleetstatus.Starting || s.reach.problem() != "", nil
		})
	}()
}

// await returns the set in which it has taken a slot, or nil if ctx ends first.
func (g startGate) await(ctx context.Context, s *session) chan struct{} {
	var reserved chan struct{}
	wanted := s.wanted.Done()
	for {
		select {
		case g.shared <- struct{}{}:
			return g.shared
		case reserved <- struct{}{}:
			return reserved
		case <-wanted:
			wanted, reserved = nil, g.reserved
		case <-ctx.Done():
			return nil
		}
	}
}
