package cache

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	firstBackoff = 50 * time.Millisecond
	// longestBackoff is short because a value is stale for that long after its origin has recovered.
	longestBackoff = 2 * time.Second
	// longestRetryAfter bounds the pause that an origin can ask for.
	longestRetryAfter = time.Minute
)

// ErrSlow reports that a check outlasted a [Revalidator]'s patience.
var ErrSlow = errors.New("the check is taking too long")

// Checked is a value and the start of the last check that confirmed it. At is zero if none has.
type Checked[T any] struct {
	Value T
	At    time.Time
}

// Revalidator keeps a value that is confirmed for each caller by a check that
// started after that caller asked. Callers who arrive during one check share the next.
//
// After a failed check it backs off, with jitter, and callers get that failure
// at once. An error with a method RetryAfter() time.Duration sets the least pause.
type Revalidator[T any] struct {
	check    func(previous T) (T, error)
	patience time.Duration

	mu            sync.Mutex
	last          Checked[T]
	running, next *round
	failure       error
	backoff       time.Duration
	retryAt       time.Time
}

// round is one run of the check.
type round struct {
	started time.Time
	done    chan struct{}
	err     error
}

// NewRevalidator returns a Revalidator that runs check, one call at a time, and
// passes it the last good value. check must bound its own time. Once there is a
// value to fall back on, callers give up on a check that has run for patience; zero means never.
func NewRevalidator[T any](patience time.Duration, check func(previous T) (T, error)) *Revalidator[T] {
	return &Revalidator[T]{check: check, patience: patience}
}

// Last returns the last good value without a check.
func (r *Revalidator[T]) Last() Checked[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.last
}

// Get returns a confirmed value, or else the last good one and the reason why it is not confirmed.
func (r *Revalidator[T]) Get(ctx context.Context) (Checked[T], error) {
	rounds, patient, err := r.join()
	for i := 0; i < len(rounds) && err == nil; i++ {
		err = r.await(ctx, rounds[i], patient)
	}
	return r.Last(), err
}

// join returns the rounds to wait for. The last has not begun its check.
func (r *Revalidator[T]) join() (rounds []*round, patient bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	patient = r.patience == 0 || r.last.At.IsZero()
	switch now := time.Now(); {
	case now.Before(r.retryAt):
		return nil, patient, r.failure
	case r.running == nil:
		r.running = &round{started: now, done: make(chan struct{})}
		go r.run(r.running, r.last.Value)
		return []*round{r.running}, patient, nil
	case r.next == nil:
		r.next = &round{done: make(chan struct{})}
	}
	return []*round{r.running, r.next}, patient, nil
}

// await waits for a round that has started. Patience counts from that start, so an overdue check costs no wait.
func (r *Revalidator[T]) await(ctx context.Context, current *round, patient bool) error {
	select {
	case <-current.done:
		return current.err
	default:
	}
	var impatient <-chan time.Time
	if !patient {
		timer := time.NewTimer(r.patience - time.Since(current.started))
		defer timer.Stop()
		impatient = timer.C
	}
	select {
	case <-current.done:
		return current.err
	case <-impatient:
		return ErrSlow
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *Revalidator[T]) run(current *round, value T) {
	for current != nil {
		var err error
		checked := Checked[T]{At: time.Now()}
		checked.Value, err = r.check(value)
		current, value = r.finish(current, checked, err), checked.Value
	}
}

// finish records a round's outcome and returns the round to run next, if any.
func (r *Revalidator[T]) finish(current *round, checked Checked[T], err error) *round {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer close(current.done)
	current.err = err
	r.running, r.next = r.next, nil
	if err == nil {
		r.last, r.backoff = checked, 0
		if next := r.running; next != nil {
			next.started = time.Now()
		}
		return r.running
	}

	r.backoff = min(max(2*r.backoff, firstBackoff), longestBackoff)
	pause := r.backoff/2 + rand.N(r.backoff/2)
	var asked interface{ RetryAfter() time.Duration }
	if errors.As(err, &asked) {
		pause += min(asked.RetryAfter(), longestRetryAfter)
	}
	r.failure, r.retryAt = err, time.Now().Add(pause)
	r.running = nil // Those who waited for the next round stop at this one's failure.
	return nil
}
