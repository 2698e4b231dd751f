package upstream

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/cluster"
)

const (
	// The pause after a failure doubles from the first to the longest. A run that outlasts the longest starts that over.
	firstRestartPause, longestRestartPause = time.Second, 5 * time.Minute
	// unreadyAfterFailure is short because the same input may fail in every replica, and the Service must keep one.
	unreadyAfterFailure = 10 * time.Second
)

// Run follows the API server until ctx ends, and then saves the snapshot. If any part fails, all are made
// anew after a pause, since a panic may have left them in any state. It fails only as [Config.FailFast] says.
func (u *Upstream) Run(ctx context.Context) error {
	pauses := cluster.Backoff(firstRestartPause, longestRestartPause)
	for {
		ended, started := u.current.Load(), time.Now()
		cause := ended.run(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if _, unfit := errors.AsType[unfitError](cause); unfit {
			return cause
		}

		first := ended.failure == nil || time.Since(started)-ended.Pause.Until.Sub(started) > longestRestartPause
		if first {
			pauses = cluster.Backoff(firstRestartPause, longestRestartPause)
		}
		config, failure := ended.Config, fmt.Errorf("it is starting again after a failure: %w", cause)
		config.FailFast, config.Pause = false, Pause{Until: time.Now().Add(pauses.Step()), Cause: failure}
		next, err := newInstance(u.ctx, config)
		if err != nil {
			return fmt.Errorf("cannot start again after %w: %w", cause, err)
		}
		// What the snapshot holds may be the very thing that fails.
		next.failure, next.ignoreSnapshot = failure, !first
		if first {
			next.unreadyUntil = time.Now().Add(unreadyAfterFailure)
		}
		u.restarts.WithLabelValues("failure").Inc()
		klog.FromContext(ctx).Error(cause, "Only forwarding, until Breakwater has started on this cluster again", "pause", time.Until(config.Pause.Until).Round(time.Second))
		u.current.Store(next)
		// Their clients resume them, and so the new parts see them.
		ended.handler.EndWatches()
	}
}

// catch turns a panic in work into an error.
func catch(ctx context.Context, work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
			klog.FromContext(ctx).Error(err, "This is a bug in Breakwater; please report it", "stack", string(debug.Stack()))
		}
	}()
	return work()
}
