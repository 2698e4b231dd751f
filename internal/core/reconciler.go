package core

import (
	"context"
	"sync"
	"time"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/delay"
)

// event changes what has been observed. Only the loop calls it.
type event func(o *observed, now timestamp)

// inbox holds the events that the loop has yet to apply.
type inbox struct {
	mu     sync.Mutex
	events []event
	// posted counts all events ever, so that a request can tell when its own has been applied.
	posted uint64
	// wake holds a value while the loop has a reason to run.
	wake chan struct{}
}

// post returns the event's number, or false if more than limit events are waiting. 0 means no limit.
func (i *inbox) post(e event, limit int) (uint64, bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if limit > 0 && len(i.events) >= limit {
		return 0, false
	}
	i.events = append(i.events, e)
	i.posted++
	delay.Wake(i.wake)
	return i.posted, true
}

func (i *inbox) take() (events []event, posted uint64) {
	i.mu.Lock()
	defer i.mu.Unlock()
	events, i.events = i.events, nil
	return events, i.posted
}

// report is for watches and jobs, whose events must not be lost.
func (c *Core) report(e event) { c.inbox.post(e, 0) }

func (c *Core) now() timestamp { return timestamp{sequence: c.sequence.Add(1), at: time.Now()} }

// Run follows the API server until ctx ends. It returns an error only after a panic, in the loop or in a watch.
// Requests are forwarded from then on. A Core runs once, so the caller must make a new one to go on.
func (c *Core) Run(ctx context.Context) (err error) {
	defer c.jobs.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer c.publish(0, errStopped)
	defer cluster.RecoverAs(&err)

	for timer := time.NewTimer(0); c.observed.watchErr == nil; {
		select {
		case <-c.inbox.wake:
		case <-timer.C:
		case <-ctx.Done():
			return nil
		}
		// Each pass works out the next time from scratch, so the latest answer replaces all earlier ones.
		if wakeAt := c.pass(ctx); !wakeAt.IsZero() {
			timer.Reset(time.Until(wakeAt))
		}
	}
	return c.observed.watchErr
}

// pass applies what has happened, starts what is due, and publishes the result. It returns when the next thing is due, or zero.
func (c *Core) pass(ctx context.Context) time.Time {
	events, applied := c.inbox.take()
	now := c.now()
	for _, apply := range events {
		apply(c.observed, now)
	}
	c.observed.settle(now)
	p := decide(c.observed, now)
	if p.watch {
		c.startWatch(ctx)
	}
	c.startChecks(ctx, p, now)
	c.startSources(ctx, p, now)
	c.advanceUpdate(ctx, p, now)
	c.publish(applied, nil)
	return p.wakeAt
}

func (c *Core) startWatch(ctx context.Context) {
	c.observed.watching = true
	watcher := cluster.Watcher{
		Known:   c.observed.crdSummaries(),
		CRD:     func(e cluster.CRDEvent) { c.reportCRD(ctx, e) },
		Origins: func(origins *cluster.Origins) { c.report(func(o *observed, _ timestamp) { o.setOrigins(origins) }) },
	}
	c.jobs.Go(func() {
		err := c.config.API.Watch(ctx, watcher)
		c.report(func(o *observed, _ timestamp) { o.watchErr = err })
	})
}

// spawn runs work beside the loop, and then has the loop call done. A panic in work becomes its error.
func spawn[T any](c *Core, work func() (T, error), done func(o *observed, now timestamp, result T, err error)) {
	c.jobs.Go(func() {
		result, err := build.Guard(work)
		c.report(func(o *observed, now timestamp) { done(o, now, result, err) })
	})
}
