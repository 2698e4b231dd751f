package harness

import (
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

// seat is one of the machine's places for a test that has control planes of its own.
type seat struct {
	mu    sync.Mutex
	lock  *flock.Flock
	users int
}

// seats has an entry for each top-level test. Its subtests share that seat, so none can wait for its own parent.
var seats sync.Map

// takeSeat waits until few enough tests, in any process, have control planes. A [Shared] fixture needs no seat.
func takeSeat(t testing.TB) {
	if _, isTest := t.(*testing.T); !isTest {
		return
	}
	name, _, _ := strings.Cut(t.Name(), "/")
	entry, _ := seats.LoadOrStore(name, &seat{})
	s := entry.(*seat)
	s.mu.Lock()
	defer s.mu.Unlock()
	for next, count := 0, seatsPerCore*runtime.NumCPU(); s.lock == nil; next = (next + 1) % count {
		lock := flock.New(filepath.Join(os.TempDir(), fmt.Sprintf("breakwater-test-seat-%d-%d", os.Getuid(), next)))
		taken, err := lock.TryLock()
		if Must(t, err); taken {
			s.lock = lock
		} else if next == count-1 {
			time.Sleep(time.Second)
		}
	}
	s.users++
	t.Cleanup(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.users--; s.users == 0 {
			Must(t, s.lock.Unlock())
			s.lock = nil
		}
	})
}
