package harness

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

// An idle control plane and its front take a twentieth of a core. A few dozen would leave no time for any test to finish.
const seatsPerCore = 3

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

// seat is one of the machine's places for a test that has control planes of its own.
type seat struct {
	mu    sync.Mutex
	lock  *flock.Flock
	users int
}

// seats has an entry for each top-level test. Its subtests share that seat, so none can wait for its own parent.
var seats sync.Map

// takeSeat waits until few enough tests have control planes. A [Shared] fixture needs no seat.
func takeSeat(t testing.TB) {
	if _, isTest := t.(*testing.T); !isTest {
		return
	}
	name, _, _ := strings.Cut(t.Name(), "/")
	entry, _ := seats.LoadOrStore(name, &seat{})
	s := entry.(*seat)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		var err error
		s.lock, err = takeSlot(t.Context(), "seat", seatsPerCore*runtime.NumCPU())
		Must(t, err)
	}
	s.users++
	t.Cleanup(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.users--; s.users == 0 {
			Must(t, s.lock.Close())
		}
	})
}
