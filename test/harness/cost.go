package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// takeTurn waits until fewer servers are starting than there are cores, in all of this user's test processes.
// A start keeps a core busy for seconds, and dozens at once would starve the tests that are already running.
//
// The turn ends by itself after a while, because some tests make a server wait before it is ready.
func takeTurn(ctx context.Context) (end func(), err error) {
	const longest = 10 * time.Second
	for {
		for core := range runtime.GOMAXPROCS(0) {
			lock := flock.New(filepath.Join(os.TempDir(), fmt.Sprintf("breakwater-tests-%d-%d.lock", os.Getuid(), core)))
			if taken, err := lock.TryLock(); err != nil {
				return nil, fmt.Errorf("locking %s: %w", lock.Path(), err)
			} else if taken {
				limit := time.AfterFunc(longest, func() { lock.Close() })
				return func() { limit.Stop(); lock.Close() }, nil
			}
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// recordCost adds a line for an ended command to the file that BREAKWATER_COSTS names: its seconds of CPU,
// its seconds in all, the test binary, the program, and its subcommand.
func recordCost(command *exec.Cmd, started time.Time) {
	path, state := os.Getenv("BREAKWATER_COSTS"), command.ProcessState
	if path == "" || state == nil {
		return
	}
	name := filepath.Base(command.Path)
	if len(command.Args) > 1 && !strings.HasPrefix(command.Args[1], "-") {
		name += " " + command.Args[1]
	}
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600); err == nil {
		defer file.Close()
		fmt.Fprintf(file, "%.2f\t%.2f\t%s\t%s\n", (state.UserTime() + state.SystemTime()).Seconds(), time.Since(started).Seconds(), filepath.Base(os.Args[0]), name)
	}
}
