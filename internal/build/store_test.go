package build

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

func TestAValueIsMadeOnceAndStaysWhileItIsHeld(t *testing.T) {
	var s store[*int]
	first, second, key := s.newHolder(), s.newHolder(), inputHash{1}
	create := func() (*int, error) { return new(int), nil }
	made, _ := first.Get(t.Context(), key, create)
	for range 2 {
		if found, _ := second.Get(t.Context(), key, create); found != made {
			t.Fatal("the value was made again")
		}
	}
	if second.Put(key, new(int)) != made {
		t.Error("Put kept a second copy")
	}
	for _, step := range []struct {
		what string
		do   func()
		want int
	}{
		{"one holder left", first.Close, 1},
		{"the other retained nothing", func() { second.Retain(nil) }, 0},
		{"it retained the value again", func() { second.Retain(map[inputHash]*int{key: made}) }, 1},
		{"it closed", second.Close, 0},
		{"work ended after the close", func() { _, _ = second.Get(t.Context(), key, create); second.Retain(map[inputHash]*int{key: made}) }, 0},
	} {
		if step.do(); len(s.entries) != step.want {
			t.Errorf("%s: the store has %d values, want %d", step.what, len(s.entries), step.want)
		}
	}
}

func TestWaitersShareAValueButNotAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s store[int]
		fail, results, made := make(chan error), make(chan int, 3), 0
		go func() { _, _ = s.newHolder().Get(t.Context(), inputHash{}, func() (int, error) { return 0, <-fail }) }()
		synctest.Wait()
		for range cap(results) {
			go func() {
				value, _ := s.newHolder().Get(t.Context(), inputHash{}, func() (int, error) { made++; return 7, nil })
				results <- value
			}()
		}
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := s.newHolder().Get(cancelled, inputHash{}, nil); !errors.Is(err, context.Canceled) {
			t.Errorf("a waiter that gave up got: %v", err)
		}
		synctest.Wait()
		fail <- errors.New("its cluster stopped")
		for range cap(results) {
			if value := <-results; value != 7 {
				t.Errorf("a waiter got %d", value)
			}
		}
		if made != 1 {
			t.Errorf("the value was made %d times", made)
		}
	})
}
