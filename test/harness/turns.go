package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/prometheus/procfs"
)

// takeSlot waits for one of count locks that all of this user's test processes share.
func takeSlot(ctx context.Context, name string, count int) (*flock.Flock, error) {
	for {
		for i := range count {
			lock := flock.New(filepath.Join(os.TempDir(), fmt.Sprintf("breakwater-test-%s-%d-%d", name, os.Getuid(), i)))
			if taken, err := lock.TryLock(); taken || err != nil {
				return lock, err
			}
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// startInTurn waits until fewer servers are starting than there are cores. A start keeps a core busy for seconds,
// and dozens at once would starve the tests that are already running.
func (p *Process) startInTurn(ctx context.Context) error {
	lock, err := takeSlot(ctx, "start", runtime.NumCPU())
	if err != nil {
		return err
	}
	defer lock.Close()
	// Some tests make a server wait before it is ready.
	defer time.AfterFunc(10*time.Second, func() { lock.Close() }).Stop()
	return p.Start(ctx)
}

// admitted holds the names of the top-level tests that have begun to start control planes.
var admitted sync.Map

// awaitSpareCPU lets tests in one at a time, each when the machine is partly idle. Tests that wait then overlap, and busy ones
// do not: every live control plane costs CPU, so a crowd of them finishes later than a queue. The next test waits until done is called.
func awaitSpareCPU(t testing.TB) (done func()) {
	// A machine that is busy with other work must not stop the tests.
	const spareCores, longest = 0.25, 40 * time.Second
	name, _, _ := strings.Cut(t.Name(), "/")
	if _, again := admitted.LoadOrStore(name, nil); again {
		return func() {}
	}
	lock, err := takeSlot(t.Context(), "door", 1)
	Must(t, err)
	for end := time.Now().Add(longest); time.Now().Before(end); {
		if idle, err := idleCores(time.Second); err != nil || idle >= spareCores {
			break
		}
	}
	return func() { lock.Close() }
}

func idleCores(over time.Duration) (float64, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	before, beforeErr := proc.Stat()
	time.Sleep(over)
	after, afterErr := proc.Stat()
	return (after.CPUTotal.Idle - before.CPUTotal.Idle) / over.Seconds(), errors.Join(beforeErr, afterErr)
}
