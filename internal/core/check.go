package core

import (
	"errors"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/reply"
)

// timestamp is a time with a sequence number, which says which of two came first even if the clock is coarse.
type timestamp struct {
	sequence uint64
	at       time.Time
}

func (t timestamp) notBefore(other timestamp) bool { return t.sequence >= other.sequence }

func (t timestamp) isZero() bool { return t.sequence == 0 }

// check is the state of something that is fetched again and again, one fetch at a time.
type check struct {
	// wanted is when the newest request arrived.
	wanted timestamp
	// started has the sequence number of the newest request that the latest fetch satisfies, and the time at which that fetch began.
	// finished is the same for the latest fetch that has ended, and confirmed for the latest that succeeded.
	started, finished, confirmed timestamp
	running                      bool
	// err is why the latest fetch to end failed.
	err     error
	retryAt time.Time
	backoff wait.Backoff
}

// checked is a value and the state of its check.
type checked[T any] struct {
	check
	value T
}

func (c *check) want(at timestamp) {
	if at.notBefore(c.wanted) {
		c.wanted = at
	}
}

// pending reports whether a request still waits for a fetch.
func (c *check) pending() bool { return !c.finished.notBefore(c.wanted) }

// start begins a fetch. A poll, which no request waits for, satisfies all requests so far.
func (c *check) start(now timestamp) {
	if !c.pending() {
		c.wanted = now
	}
	c.started, c.running = timestamp{sequence: c.wanted.sequence, at: now.at}, true
}

func (c *check) finish(now timestamp, err error, pace retryPace) {
	c.running, c.finished = false, c.started
	if err == nil {
		c.confirmed, c.err, c.retryAt = c.started, nil, time.Time{}
		return
	}
	if c.err == nil {
		c.backoff = delay.Backoff(pace.first, pace.longest)
	}
	pause := c.backoff.Step()
	if throttled, ok := errors.AsType[*cluster.StatusError](err); ok {
		pause += min(throttled.Pause, longestRetryAfter)
	}
	c.err, c.retryAt = err, now.at.Add(pause)
}

// overdueAt is when a request stops waiting for the running fetch, if it has an earlier value to fall back on.
func (c *check) overdueAt() time.Time { return c.started.at.Add(reply.Patience) }

// outcome tells a request that arrived at asked whether to stop waiting, and if so why the value is not confirmed for it.
func (c *check) outcome(asked timestamp, now time.Time, hasFallback bool) (w waiting, unconfirmed error) {
	switch {
	case c.confirmed.notBefore(asked):
		return waitOver, nil
	case c.err != nil && (c.finished.notBefore(asked) || now.Before(c.retryAt)):
		return waitOver, c.err
	case !c.running || !hasFallback:
		return waiting{}, nil
	case now.Before(c.overdueAt()):
		return waiting{until: c.overdueAt()}, nil
	}
	return waitOver, reply.ErrSlow
}

// isRefusal reports whether the API server has refused Breakwater's own account. It is
// then answering, and its answer to the caller is better than an old document.
func isRefusal(err error) bool {
	status := cluster.StatusOf(err)
	return status >= http.StatusBadRequest && status < http.StatusInternalServerError && status != http.StatusTooManyRequests
}
