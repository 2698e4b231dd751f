package harness

import (
	"context"
	"fmt"
	"time"
)

// Patience bounds every wait. It is long because the machine may be loaded.
const Patience = 4 * time.Minute

// Until calls check until it returns nil, for at most Patience. Its error holds check's last.
func Until(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	var last error
	for delay := 5 * time.Millisecond; ; delay = min(2*delay, 250*time.Millisecond) {
		started := time.Now()
		err := check(ctx)
		if err == nil {
			return nil
		}
		// The try that the deadline cut short says less than the one before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w; last try: %w", context.Cause(ctx), last)
		// A check that is costly, or a machine that is busy, is given more rest.
		case <-time.After(max(delay, min(time.Since(started), 2*time.Second))):
		}
	}
}
