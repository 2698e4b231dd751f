package cache

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallersGetACheckThatStartedAfterThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var origin, checks atomic.Int64
		r := NewRevalidator(1500*time.Millisecond, func(int64) (int64, error) {
			checks.Add(1)
			seen := origin.Load()
			time.Sleep(time.Second)
			return seen, nil
		})
		if _, err := r.Get(t.Context()); err != nil {
			t.Fatal(err)
		}
		checks.Store(0)
		// Two checks together outlast the patience, and neither does alone.
		var callers sync.WaitGroup
		ask := func(want int64) {
			callers.Go(func() {
				if got, err := r.Get(t.Context()); err != nil || got.Value != want {
					t.Errorf("got %v, %v; want %d", got, err, want)
				}
			})
			synctest.Wait()
		}
		ask(0)
		origin.Store(1)
		for range 10 {
			ask(1)
		}
		callers.Wait()
		if checks.Load() != 2 {
			t.Errorf("11 callers cost %d checks, want 2", checks.Load())
		}
	})
}

func TestASlowCheckGivesTheLastGoodValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := NewRevalidator(2*time.Second, func(previous int) (int, error) {
			time.Sleep(time.Minute)
			return previous + 1, nil
		})
		for _, want := range []struct {
			waited time.Duration
			err    error
		}{
			{time.Minute, nil}, // There is nothing to fall back on.
			{2 * time.Second, ErrSlow},
			{0, ErrSlow}, // The check is overdue already.
		} {
			start := time.Now()
			got, err := r.Get(t.Context())
			if got.Value != 1 || !errors.Is(err, want.err) || time.Since(start) != want.waited {
				t.Errorf("got %d, %v after %s; want 1, %v after %s", got.Value, err, time.Since(start), want.err, want.waited)
			}
		}
		time.Sleep(time.Minute)
		if got := r.Last().Value; got != 2 {
			t.Errorf("the slow check's result is lost: got %d", got)
		}
		time.Sleep(time.Minute) // The check that the last caller asked for still runs.
	})
}

type throttledError struct{}

func (throttledError) Error() string             { return "throttled" }
func (throttledError) RetryAfter() time.Duration { return 20 * time.Second }

func TestFailuresBackOff(t *testing.T) {
	for _, c := range []struct {
		failure     error
		least, most int
	}{{errors.New("down"), 30, 66}, {throttledError{}, 3, 3}} {
		synctest.Test(t, func(t *testing.T) {
			checks := 0
			r := NewRevalidator(0, func(string) (string, error) {
				if checks++; checks == 1 {
					return "good", nil
				}
				return "bad", c.failure
			})
			good, _ := r.Get(t.Context())
			for range 6000 {
				if got, err := r.Get(t.Context()); got != good || !errors.Is(err, c.failure) {
					t.Fatalf("got %v, %v", got, err)
				}
				time.Sleep(10 * time.Millisecond)
			}
			if failed := checks - 1; failed < c.least || failed > c.most {
				t.Errorf("%v: a minute of callers cost %d checks, want %d to %d", c.failure, failed, c.least, c.most)
			}
		})
	}
}
