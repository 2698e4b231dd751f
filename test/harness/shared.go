package harness

import (
	"context"
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"
)

// These tests wait a lot, so more of them run at once than there are cores. With many more, clients time out. -parallel overrides this.
func init() {
	if testing.Testing() {
		testing.Init()
		_ = flag.Set("test.parallel", "8") // Init has just defined it.
	}
}

// Shared is a fixture, such as a control plane, that several tests use at once. The first of them starts it and
// the last closes it, so each test also runs alone.
type Shared[T any] struct {
	start func(testing.TB) T

	mu      sync.Mutex
	current *fixture[T]
}

// Share returns a fixture for a package's variable. What start leaves to its argument's Cleanup, Context and
// TempDir lasts until the last test has ended.
func Share[T any](start func(testing.TB) T) *Shared[T] { return &Shared[T]{start: start} }

// Join calls t.Parallel and returns the fixture. It must be the first call in a test.
func (s *Shared[T]) Join(t *testing.T) T {
	t.Helper()
	// Parallel tests resume only when all have come this far, so the count is complete before it first falls.
	f := s.enter()
	t.Cleanup(func() {
		if s.leave(t.Failed()) {
			f.close(t)
		}
	})
	t.Parallel()
	f.once.Do(func() {
		f.TB = t
		f.value, f.started = s.start(f), true
	})
	if !f.started {
		t.Fatal("the shared fixture did not start, and the test that tried says why")
	}
	return f.value
}

func (s *Shared[T]) enter() *fixture[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		s.current = &fixture[T]{}
		s.current.ctx, s.current.cancel = context.WithCancel(context.Background())
	}
	s.current.users++
	return s.current
}

func (s *Shared[T]) leave(failed bool) (last bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.current
	f.failed = f.failed || failed
	if f.users--; f.users == 0 {
		s.current = nil
	}
	return f.users == 0
}

// fixture is the testing.TB that a Shared's start function gets.
type fixture[T any] struct {
	// TB takes the errors: it is the first test while the fixture starts, and the last while it closes.
	testing.TB
	ctx    context.Context
	cancel context.CancelFunc

	once    sync.Once
	value   T
	started bool
	// users and failed are guarded by the Shared's lock.
	users  int
	failed bool

	mu       sync.Mutex
	cleanups []func()
}

func (f *fixture[T]) Context() context.Context { return f.ctx }

// Failed reports whether any of the fixture's tests has failed.
func (f *fixture[T]) Failed() bool { return f.failed || f.TB.Failed() }

// Log prints at once, because the log of a test that passed would not be shown.
func (f *fixture[T]) Log(args ...any) { fmt.Println(args...) }

func (f *fixture[T]) Logf(format string, args ...any) { f.Log(fmt.Sprintf(format, args...)) }

func (f *fixture[T]) Cleanup(cleanup func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cleanups = append(f.cleanups, cleanup)
}

func (f *fixture[T]) TempDir() string {
	dir, err := os.MkdirTemp("", "shared-")
	Must(f, err)
	f.Cleanup(func() { Must(f, os.RemoveAll(dir)) })
	return dir
}

func (f *fixture[T]) close(last *testing.T) {
	f.TB = last
	f.cancel()
	// The test runs each of them, in reverse order, even if one calls Fatal.
	for _, cleanup := range f.cleanups {
		last.Cleanup(cleanup)
	}
}
