package core

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
)

// maxRequestEvents bounds what requests can put in the inbox. A request beyond it is forwarded.
const maxRequestEvents = 16384

// event changes what has been observed. Only the loop calls it.
type event func(o *observed, now moment)

// inbox holds the events that the loop has yet to apply.
type inbox struct {
	mu     sync.Mutex
	events []event
	// posted counts all events ever, so that a request can tell when its own has been applied.
	posted uint64
	// wake is nil unless the loop runs.
	wake func()
}

// post returns the event's number, or false if more than limit events are waiting. 0 means no limit.
func (i *inbox) post(e event, limit int) (uint64, bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if limit > 0 && len(i.events) >= limit {
		return 0, false
	}
	i.events = append(i.events, e)
	if i.posted++; i.wake != nil {
		i.wake()
	}
	return i.posted, true
}

func (i *inbox) take() (events []event, posted uint64) {
	i.mu.Lock()
	defer i.mu.Unlock()
	events, i.events = i.events, nil
	return events, i.posted
}

func (i *inbox) wakeWith(wake func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.wake = wake
}

// report is for watches and jobs, whose events must not be lost.
func (c *Core) report(e event) { c.inbox.post(e, 0) }

func (c *Core) now() moment { return moment{order: c.moments.Add(1), at: time.Now()} }

// Run follows the API server until ctx ends. If the loop itself fails, the cluster's requests are forwarded from then on.
func (c *Core) Run(ctx context.Context) {
	defer c.jobs.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer func() {
		if cause := recover(); cause != nil {
			klog.FromContext(ctx).Error(fmt.Errorf("%v", cause), "Forwarding all requests for documents, since the reconciler has failed", "stack", string(debug.Stack()))
		}
		c.publish(0, errStopped)
	}()

	c.queue = workqueue.NewTypedDelayingQueue[struct{}]()
	context.AfterFunc(ctx, c.queue.ShutDown)
	c.inbox.wakeWith(func() { c.queue.Add(struct{}{}) })
	known := c.observed.crdSummaries()
	c.jobs.Go(func() {
		c.config.API.Watch(ctx, cluster.Watcher{
			Known:   known,
			CRD:     func(e cluster.CRDEvent) { c.reportCRD(ctx, e) },
			Origins: func(origins *cluster.Origins) { c.report(func(o *observed, _ moment) { o.setOrigins(origins) }) },
		})
	})
	for c.queue.Add(struct{}{}); ctx.Err() == nil; {
		if key, stopped := c.queue.Get(); !stopped {
			c.pass(ctx)
			c.queue.Done(key)
		}
	}
}

// pass applies what has happened, starts what is due, and publishes the result.
func (c *Core) pass(ctx context.Context) {
	events, applied := c.inbox.take()
	now := c.now()
	for _, apply := range events {
		apply(c.observed, now)
	}
	c.observed.settle(now)
	p := decide(c.observed, now)
	c.startChecks(ctx, p, now)
	c.startSources(ctx, p, now)
	c.advanceRound(ctx, p, now)
	c.startListProbes(ctx, p, now)
	c.publish(applied, nil)

	if !p.wakeAt.IsZero() && (p.wakeAt.Before(c.wakeAt) || !c.wakeAt.After(now.at)) {
		c.wakeAt = p.wakeAt
		c.queue.AddAfter(struct{}{}, time.Until(p.wakeAt))
	}
}

// spawn runs work beside the loop, and then has the loop call done. A panic in work becomes its error.
func spawn[T any](c *Core, work func() (T, error), done func(o *observed, now moment, result T, err error)) {
	c.jobs.Go(func() {
		result, err := build.Guard(work)
		c.report(func(o *observed, now moment) { done(o, now, result, err) })
	})
}
