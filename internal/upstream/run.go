package upstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/delay"
)

const (
	// The pause after a failure doubles from the first to the longest. A run that outlasts the longest starts that over.
	firstRestartPause, longestRestartPause = time.Second, 5 * time.Minute
	// unreadyAfterFailure is short because the same input may fail in every replica, and the Service must keep one.
	unreadyAfterFailure = 10 * time.Second
)

// Run follows the API server until ctx ends, and then saves the snapshot. If any part fails, all are made
// anew after a pause, since a panic may have left them in any state. So they are when the address moves to another
// cluster. It fails only as [Config.FailFast] says.
func (u *Upstream) Run(ctx context.Context) error {
	pauses := delay.Backoff(firstRestartPause, longestRestartPause)
	for {
		ended := u.current.Load()
		cause := ended.run(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Stopping is no failure.
		}
		if _, unfit := errors.AsType[unfitError](cause); unfit {
			return cause
		}

		first := !ended.restarted || time.Since(ended.Pause.Until) > longestRestartPause
		if first {
			pauses = delay.Backoff(firstRestartPause, longestRestartPause)
		}
		config, cutover := ended.Config, errors.Is(cause, errCutover)
		config.FailFast, config.Pause = false, Pause{Until: time.Now(), Cause: fmt.Errorf("it is starting again: %w", cause)}
		// An address that goes back and forth between two clusters gets a pause too.
		if !cutover || !first {
			config.Pause.Until = time.Now().Add(pauses.Step())
		}
		next, err := newInstance(u.ctx, config)
		if err != nil {
			return fmt.Errorf("cannot start again after %w: %w", cause, err)
		}
		// What the snapshot holds may be the very thing that fails.
		next.restarted, next.ignoreSnapshot = true, !first || cutover
		if cutover {
			u.restarts.WithLabelValues("cutover").Inc()
			// There is one set of documents, so the clients that are still with the old cluster must move too.
			if config.Redial != nil {
				config.Redial()
			}
		} else if u.restarts.WithLabelValues("failure").Inc(); first {
			next.unreadyUntil = time.Now().Add(unreadyAfterFailure)
		}
		klog.FromContext(ctx).Error(cause, "Only forwarding, until Breakwater has started on this cluster again", "pause", time.Until(config.Pause.Until).Round(time.Second))
		u.current.Store(next)
		// Their clients resume them, and so the new parts see them.
		ended.handler.EndWatches()
	}
}
