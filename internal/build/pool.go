package build

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sync/semaphore"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/printable"
	"breakwater.dev/breakwater/openapi"
)

// Pool runs the builds of a process and shares their results.
type Pool struct {
	// A build waits only for others of its own size, so a huge one holds up no small one.
	small, medium, huge lane
	// assembly runs the steps that join fragments. A request may be waiting, so they queue behind no build.
	assembly, hugeAssembly lane

	fragments *cache.Store[Fragment]
	documents *cache.Store[Document]
	derived   *cache.Store[openapi.Fragment]
	chunks    *cache.Store[cache.Chunk]
}

// The memory, by estimate, that the builds in each lane may use together. A huge build runs alone.
const (
	smallBudget    = 32 << 20
	mediumBudget   = 96 << 20
	assemblyBudget = 32 << 20
	// assemblyStepCost is about what it takes to compress one chunk. A step whose input is larger than hugeAssemblyInput runs alone.
	assemblyStepCost  = 4 << 20
	hugeAssemblyInput = 2 << 20
)

// NewPool returns an empty pool. A process needs one.
func NewPool() *Pool {
	return &Pool{
		small: newLane(smallBudget), medium: newLane(mediumBudget), huge: newLane(1),
		assembly: newLane(assemblyBudget), hugeAssembly: newLane(1),
		fragments: cache.NewStore[Fragment](), documents: cache.NewStore[Document](),
		derived: cache.NewStore[openapi.Fragment](), chunks: cache.NewStore[cache.Chunk](),
	}
}

func (p *Pool) laneFor(cost int64) lane {
	switch {
	case cost <= smallBudget/4:
		return p.small
	case cost <= mediumBudget:
		return p.medium
	default:
		return p.huge
	}
}

// assemblyStep cannot be cancelled, since a step is short and many requests may wait for it.
func (p *Pool) assemblyStep(size int64, step func() error) error {
	l := p.assembly
	if size > hugeAssemblyInput {
		l = p.hugeAssembly
	}
	_, err := run(context.Background(), l, assemblyStepCost, func() (struct{}, error) { return struct{}{}, step() })
	return err
}

// lane admits builds in order of arrival, while their costs fit its budget.
type lane struct {
	budget int64
	free   *semaphore.Weighted
}

func newLane(budget int64) lane { return lane{budget: budget, free: semaphore.NewWeighted(budget)} }

// run waits for room in a lane, and then runs work under [Guard].
func run[T any](ctx context.Context, l lane, cost int64, work func() (T, error)) (result T, err error) {
	// More builds than cores would end no sooner, and would slow forwarded requests.
	weight := min(max(cost, l.budget/int64(runtime.GOMAXPROCS(0))), l.budget)
	if l.free.Acquire(ctx, weight) != nil {
		return result, context.Cause(ctx)
	}
	defer l.free.Release(weight)
	return Guard(work)
}

const longestError = 2 << 10

// Guard runs a parse or a conversion of outside data. The libraries that read
// Kubernetes' documents were not written for bad input, so a panic in them becomes that input's error.
func Guard[T any](parse func() (T, error)) (result T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the schema parser failed: %v", cause)
		}
		// A parser lists every fault that it finds, and the error is kept and shown.
		if err != nil && len(err.Error()) > longestError {
			err = errors.New(printable.Short(err.Error(), longestError))
		}
	}()
	return parse()
}
