package core

import (
	"context"
	"errors"
	"time"

	"breakwater.dev/breakwater/internal/discovery"
)

var errBusy = errors.New("too many requests are waiting for this cluster's documents")

// served is what requests read. It is immutable.
type served struct {
	facts
	// applied is the number of the last event that it reflects.
	applied uint64
	// suspended is why the loop does not run, once there is no use in waiting for it.
	suspended error
	// replaced is closed when there is a newer value.
	replaced chan struct{}
}

func (c *Core) publish(applied uint64, suspended error) {
	o := c.observed
	o.documents.share()
	o.groups.share()
	o.crdDocuments.share()
	o.crdsChanged.share()
	if previous := c.served.Swap(&served{facts: o.facts, applied: applied, suspended: suspended, replaced: make(chan struct{})}); previous != nil {
		close(previous.replaced)
	}
}

// waiting says whether a request can be answered from one published value. The zero value means "wait for the next".
type waiting struct {
	over bool
	// until is when to look again even if nothing is published, or zero.
	until time.Time
}

var waitOver = waiting{over: true}

// need is all that a request can ask of the loop: checks that begin after it arrived.
type need struct {
	arrived timestamp
	// document is a discovery document, and crdDocument the path of a CRD group's v3. Each may be empty.
	document      discovery.Key
	crdDocument   string
	schema, index bool
}

func (n need) record(o *observed, _ timestamp) {
	if n.document.Path != "" {
		o.wantDocument(n.document, n.arrived)
	}
	if n.crdDocument != "" {
		o.crdDocuments.update(n.crdDocument, func(d *crdDocument) { d.want(n.arrived) })
	}
	if n.schema {
		o.schemaWanted = true
		o.catalog.want(n.arrived)
	}
	if n.index || n.schema && o.followsIndex {
		o.index.want(n.arrived)
	}
}

// ask tells the loop what a request needs, and then reads each published value until look is content with one.
// If ctx ends first, it returns the latest value with the cause.
func (c *Core) ask(ctx context.Context, n need, look func(*served, time.Time) waiting) (*served, error) {
	if s := c.served.Load(); s.suspended != nil {
		return s, s.suspended
	}
	number, posted := c.inbox.post(n.record, maxRequestEvents)
	if !posted {
		return c.served.Load(), errBusy
	}
	for {
		s := c.served.Load()
		var w waiting
		if s.suspended != nil {
			return s, s.suspended
		} else if s.applied >= number {
			w = look(s, time.Now())
		}
		if w.over {
			return s, nil
		}
		var timeout <-chan time.Time
		if !w.until.IsZero() {
			timeout = time.After(time.Until(w.until))
		}
		select {
		case <-s.replaced:
		case <-timeout:
		case <-ctx.Done():
			return c.served.Load(), context.Cause(ctx)
		}
	}
}

// cannotFallBack reports whether a request should be forwarded, and not get the last good document, after err.
func cannotFallBack(err error) bool {
	return isRefusal(err) || errors.Is(err, errStopped) || errors.Is(err, errBusy) || errors.Is(err, context.Canceled)
}
